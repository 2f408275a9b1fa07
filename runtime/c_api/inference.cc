#include "runtime/c_api/inference.h"

#include <cstdio>

namespace memplan::c {

std::pair<ModelSource, InferenceOptions> model_and_options(
    const char* model_path, const memplan_inference_options* options) {
  const memplan_inference_options given = options_of(options);
  const memplan_session_options session = options_of(given.session);
  InferenceOptions own{
      .session = session_options_of(session),
      .dims = texts_of(given.dims, given.dim_count, "a dim"),
      .state = texts_of(given.state, given.state_count, "a pair of the state"),
      .memory = std::string(absl::NullSafeStringView(given.memory)),
      .trims_after_long_runs = given.trims_after_long_runs != 0,
      .executable = std::string(absl::NullSafeStringView(given.executable)),
      .compiler_environment =
          texts_of(given.compiler_environment, given.compiler_variable_count, "a variable")};
  if (given.optimization_level != nullptr)
    own.optimization_level = small_count(*given.optimization_level, "optimization_level");
  if (session.model_bytes == nullptr)
    return {ModelSource{required(model_path, "the path")}, std::move(own)};
  const absl::string_view bytes(static_cast<const char*>(session.model_bytes), session.model_size);
  return {ModelSource{.bytes = bytes}, std::move(own)};
}

void describe_ledger(const session::Ledger& ledger, memplan_inference_info* info) {
  fill(info, {.runs = ledger.runs,
              .stock_runs = ledger.stock_runs,
              .compilations = ledger.compilations,
              .stock_reason = ledger.stock_reason().c_str(),
              .peak_working_bytes = ledger.peak_working_bytes,
              .interim_runs = ledger.interim_runs,
              .runs_over_budget = ledger.runs_over_budget,
              .weight_bytes = ledger.weight_bytes,
              .model = ledger.model.c_str()});
}

}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_inference_create(const char* model_path,
                                         const memplan_inference_options* options,
                                         memplan_inference_session** session) {
  return creating(session, [&] {
    const auto [model, own] = model_and_options(model_path, options);
    return must(serving::ServedModel::open(model, own));
  });
}

memplan_status* memplan_inference_run(const memplan_inference_session* session,
                                      const memplan_input* inputs, size_t input_count,
                                      const char* const* output_names, size_t output_count,
                                      const memplan_run_options* options,
                                      memplan_tensor** outputs) {
  return guarded([&] {
    const RunOptions own = run_options_of(options, output_names, output_count);
    const std::vector<NamedValue> values = values_of(inputs, input_count);
    run_for_tensors([&] { return value_of(session)->run(values, own); }, own, outputs);
  });
}

memplan_status* memplan_inference_run_values(const memplan_inference_session* session,
                                             const char* const* input_names,
                                             const memplan_value* inputs, size_t input_count,
                                             const char* const* output_names, size_t output_count,
                                             const memplan_run_options* options,
                                             const memplan_value** outputs,
                                             memplan_results** results) {
  return guarded([&] {
    const RunOptions own = run_options_of(options, output_names, output_count);
    const std::vector<NamedValue> values = values_of(input_names, inputs, input_count);
    run_for_values([&] { return value_of(session)->run(values, own); }, own, outputs, results);
  });
}

memplan_status* memplan_inference_new_state(const memplan_inference_session* session,
                                            memplan_state** state) {
  return creating(state, [&] { return must(value_of(session)->new_state()); });
}

memplan_status* memplan_inference_sleep(const memplan_inference_session* session) {
  return guarded([&] { must(value_of(session)->sleep()); });
}

memplan_status* memplan_inference_trim(const memplan_inference_session* session) {
  return guarded([&] { must(value_of(session)->trim()); });
}

memplan_status* memplan_inference_wait_until_compiled(const memplan_inference_session* session,
                                                      double timeout_seconds) {
  return guarded(
      [&] { must(value_of(session)->wait_until_compiled({deadline_of(timeout_seconds)})); });
}

memplan_status* memplan_inference_describe(const memplan_inference_session* session,
                                           memplan_inference_info* info) {
  return guarded([&] { describe_ledger(value_of(session)->ledger(), info); });
}

memplan_status* memplan_stats_as_json(char* text, size_t size, int64_t* length) {
  return guarded([&] {
    required(length, "the place for the result");
    *length = std::snprintf(size > 0 ? required(text, "the place for the text") : nullptr, size,
                            "%s", stats_as_json().c_str());
  });
}
