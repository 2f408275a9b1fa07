#include <memplan/inference_session.h>

#include "runtime/serving/served_model.h"
#include "schema/base/errors.h"

namespace memplan {

using serving::ServedModel;

absl::StatusOr<InferenceSession> InferenceSession::create(const std::string& model_path,
                                                          const InferenceOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(
      auto model, without_exceptions([&] { return ServedModel::open({model_path}, options); }));
  return InferenceSession(std::move(model));
}

absl::StatusOr<InferenceSession> InferenceSession::create_in_memory(
    absl::string_view model_bytes, const InferenceOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(auto model, without_exceptions([&] {
                             return ServedModel::open({.bytes = model_bytes}, options);
                           }));
  return InferenceSession(std::move(model));
}

absl::StatusOr<std::vector<SessionValue>> InferenceSession::run(absl::Span<const NamedValue> inputs,
                                                                const RunOptions& options) const {
  return without_exceptions([&] { return model_->run(inputs, options); });
}

absl::StatusOr<State> InferenceSession::new_state() const {
  return without_exceptions([&] { return model_->new_state(); });
}

absl::Status InferenceSession::trim() const {
  return without_exceptions([&] { return model_->trim(); });
}

InferenceStats InferenceSession::stats() const { return model_->stats(); }

}  // namespace memplan
