#include "runtime/triton/model_instance.h"

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::triton {
namespace {

std::uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

ModelInstance::ModelInstance(Instance* own, std::shared_ptr<const ModelConfig> config,
                             std::shared_ptr<Engine> engine, const Device& device)
    : instance_(own), config_(std::move(config)), engine_(std::move(engine)), device_(device) {
  if (config_->sequences) sequences_.emplace(*engine_, *config_->sequences);
}

void ModelInstance::execute(absl::Span<Request* const> requests) {
  std::list<Exchange> exchanges;
  for (Request* request : requests) exchanges.emplace_back(request, *config_, device_, copier_);
  sequences_ ? serve_in_sequences(exchanges) : serve_in_batches(exchanges);
}

void ModelInstance::serve_in_batches(std::list<Exchange>& exchanges) {
  std::vector<Batch> batches;
  for (Exchange& exchange : exchanges) {
    const auto takes_it = [&](const Batch& batch) {
      return config_->most_rows > 0 && exchange.status.ok() && batch.front()->status.ok() &&
             batch.front()->can_join(exchange) &&
             (config_->declares_batch ||
              std::ranges::all_of(exchange.inputs, [&](const Exchange::Given& input) {
                return engine_->keeps_rows_apart(input.name);
              }));
    };
    const auto found = std::ranges::find_if(batches, takes_it);
    (found != batches.end() ? *found : batches.emplace_back()).push_back(&exchange);
  }
  for (const Batch& batch : batches) serve(batch);
}

// Each has its own state, and so runs alone.
void ModelInstance::serve_in_sequences(std::list<Exchange>& exchanges) {
  const std::unique_lock working = sequences_->start_work();
  for (Exchange& exchange : exchanges) {
    const auto state = without_exceptions([&] { return sequences_->state_for(exchange.request); });
    sequences_->drop_if_last(exchange.request);
    exchange.status.Update(state.status());
    if (state.ok() && !*state)
      exchange.send();
    else
      serve({&exchange}, state.value_or(std::nullopt));
  }
  sequences_->end_work();
}

// If a batch fails, or does not fit the budget, each of its requests runs alone, so that only those
// at fault do.
void ModelInstance::serve(const Batch& batch, const std::optional<State>& state) {
  Times times{now(), now(), now()};
  // Without a state, one that wants no outputs has only been made up to fill a batch.
  const bool has_work = batch.front()->status.ok() && (state || !batch.front()->outputs.empty());
  const absl::Status status =
      has_work ? without_exceptions([&] { return run(batch, state, times); }) : absl::OkStatus();
  if (!status.ok() && batch.size() > 1) {
    for (Exchange* exchange : batch) serve({exchange});
    return;
  }
  batch.front()->status.Update(status);
  finish(batch, times);
}

absl::Status ModelInstance::run(const Batch& batch, const std::optional<State>& state,
                                Times& times) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<NamedValue> inputs,
                           join_inputs(batch, device_, copier_));
  Exchange& first = *batch.front();
  const bool is_on_gpu = std::ranges::any_of(batch, &Exchange::wants_gpu_outputs);
  RunOptions options{.outputs = first.outputs,
                     .state = state,
                     .outputs_on_device = is_on_gpu,
                     .may_exceed_budget = batch.size() == 1};
  options.last_tokens = config_->last_tokens;
  if (batch.size() == 1) options.place_output = std::bind_front(&Exchange::place_for, &first);
  times.run_started = times.run_ended = now();
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<SessionValue> results, engine_->run(inputs, options));
  times.run_ended = now();

  for (std::size_t i = 0; batch.size() > 1 && i < first.outputs.size(); ++i) {
    if (results[i].shape.empty() || results[i].shape.front() != inputs.front().value.shape.front())
      return invalid("output ", quote(first.outputs[i]), " does not have the batch's rows");
  }
  std::int64_t row = 0;
  for (Exchange* exchange : batch) {
    for (std::size_t i = 0; exchange->status.ok() && i < first.outputs.size(); ++i)
      exchange->status = exchange->answer(first.outputs[i], results[i], is_on_gpu,
                                          batch.size() > 1 ? std::optional(row) : std::nullopt);
    row += exchange->rows();
  }
  return absl::OkStatus();
}

// The statistics come first, so that a client that has its answer finds it counted.
void ModelInstance::finish(const Batch& batch, const Times& times) {
  const std::uint64_t ended = now();
  std::uint64_t rows = 0;
  for (const Exchange* exchange : batch) {
    rows += exchange->status.ok() ? exchange->rows() : 0;
    check(TRITONBACKEND_ModelInstanceReportStatistics(instance_, exchange->request,
                                                      exchange->status.ok(), times.started,
                                                      times.run_started, times.run_ended, ended))
        .IgnoreError();
  }
  if (rows > 0) {
    check(TRITONBACKEND_ModelInstanceReportBatchStatistics(
              instance_, rows, times.started, times.run_started, times.run_ended, ended))
        .IgnoreError();
  }
  std::ranges::for_each(batch, &Exchange::send);
}

}  // namespace memplan::triton
