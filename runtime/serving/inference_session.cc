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

absl::Status InferenceSession::sleep() const {
  return without_exceptions([&] { return model_->sleep(); });
}

absl::Status InferenceSession::trim() const {
  return without_exceptions([&] { return model_->trim(); });
}

absl::Status InferenceSession::wait_until_compiled(const WaitLimit& limit) const {
  return model_->wait_until_compiled(limit);
}

std::string stats_as_json() { return session::ledgers_as_json(); }

InferenceStats InferenceSession::stats() const {
  const session::Ledger& ledger = model_->ledger();
  return {.runs = ledger.runs,
          .stock_runs = ledger.stock_runs,
          .compilations = ledger.compilations,
          .stock_reason = ledger.stock_reason(),
          .peak_working_bytes = ledger.peak_working_bytes,
          .interim_runs = ledger.interim_runs,
          .runs_over_budget = ledger.runs_over_budget,
          .weight_bytes = ledger.weight_bytes,
          .model = ledger.model};
}

}  // namespace memplan
