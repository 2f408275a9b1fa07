#include "runtime/triton/engine.h"

#include <malloc.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::triton {

absl::StatusOr<std::shared_ptr<Engine>> Engine::open(const ModelConfig& config,
                                                     const InferenceOptions& options,
                                                     const MetricFamilies& families,
                                                     const Metrics::Labels& labels) {
  std::shared_ptr<Engine> made(new Engine());
  std::shared_ptr<const session::Ledger> ledger;
  if (config.is_compiled) {
    auto core =
        session::open_compiled(config.path, options.session, session::Ledger::open(config.path));
    MEMPLAN_RETURN_IF_ERROR(with_context(printable(config.path), core.status()));
    made->compiled_ = *std::move(core);
    ledger = made->compiled_->ledger;
  } else {
    MEMPLAN_ASSIGN_OR_RETURN(made->model_, serving::ServedModel::open({config.path}, options));
    if (const absl::Status planned = made->model_->compile_ahead(config.largest_request);
        !planned.ok())
      warn(absl::StrCat("memplan: ", printable(config.path),
                        " starts without a plan: ", planned.message()));
    ledger = {made->model_, &made->model_->ledger()};
  }
  made->metrics_.emplace(families, labels, std::move(ledger));
  made->report();
  return made;
}

Engine::~Engine() {
  metrics_.reset();
  model_.reset();
  compiled_.reset();
  malloc_trim(0);
}

void Engine::report() {
  metrics_->update();
  while (const auto warning = model_ != nullptr ? model_->take_warning() : std::nullopt)
    warn(*warning);
}

absl::StatusOr<std::vector<SessionValue>> Engine::run(absl::Span<const NamedValue> inputs,
                                                      const RunOptions& options) {
  auto outputs = without_exceptions([&] {
    return model_ != nullptr ? model_->run(inputs, options)
                             : compiled_->choose_and_run(inputs, options);
  });
  report();
  return outputs;
}

absl::StatusOr<State> Engine::new_state() const {
  return model_ != nullptr ? model_->new_state() : compiled_->new_state();
}

bool Engine::keeps_rows_apart(const std::string& input) const {
  const std::vector<session::Core> cores =
      model_ != nullptr ? model_->open_plans() : std::vector{compiled_};
  return std::ranges::any_of(cores, [&](const session::Core& core) {
    return std::ranges::count(core->rows().inputs, input) > 0;
  });
}

}  // namespace memplan::triton
