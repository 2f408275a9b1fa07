// memplan_inference_* serve a model from start to end. memplan_binding_* are the same steps one by
// one, for a caller that keeps the stock session itself.

#include "runtime/c_api/run_arguments.h"
#include "runtime/serving/served_model.h"
#include "runtime/serving/verdicts.h"
#include "runtime/weights/process_locks.h"

namespace memplan::c {

template <>
struct HandleTraits<memplan_inference_session>
    : HandleOf<std::shared_ptr<serving::ServedModel>, Kind::kInferenceSession> {};
template <>
struct HandleTraits<memplan_pause> : HandleOf<std::unique_lock<std::mutex>, Kind::kPause> {};

namespace {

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

// A session of memplan_inference_create may have no plans at all.
serving::ServedModel& plannable(const memplan_inference_session* session) {
  must(value_of(session)->plannable());
  return *value_of(session);
}

WaitLimit limit_of(const memplan_cancellation* cancellation) {
  return {.stop = cancellation != nullptr ? value_of(cancellation).get_token() : std::stop_token()};
}

}  // namespace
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

memplan_status* memplan_inference_trim(const memplan_inference_session* session) {
  return guarded([&] { must(value_of(session)->trim()); });
}

memplan_status* memplan_inference_describe(const memplan_inference_session* session,
                                           memplan_inference_info* info) {
  return guarded([&] {
    const InferenceStats stats = value_of(session)->stats();
    fill(info, {.runs = stats.runs,
                .stock_runs = stats.stock_runs,
                .compilations = stats.compilations,
                .stock_reason = stats.stock_reason.empty() ? "" : stats.stock_reason.data(),
                .peak_working_bytes = stats.peak_working_bytes});
  });
}

memplan_status* memplan_binding_create(const char* model_path,
                                       const memplan_inference_options* options,
                                       memplan_inference_session** session) {
  return creating(session, [&] {
    const auto [source, own] = model_and_options(model_path, options);
    auto model = std::make_shared<serving::ServedModel>(source, own);
    must(model->plannable());
    return model;
  });
}

memplan_status* memplan_binding_describe(const memplan_inference_session* session,
                                         memplan_binding_info* info) {
  return guarded([&] {
    const serving::CachedModel& model = plannable(session).cached();
    fill(info, {.is_small = model.is_small() ? 1 : 0,
                .is_unchanged = model.files().is_unchanged() ? 1 : 0,
                .cache_folder = model.entry().folder().c_str()});
  });
}

memplan_status* memplan_binding_write_interface(const memplan_inference_session* session,
                                                const memplan_cancellation* cancellation) {
  return guarded([&] {
    must(serving::unless_given_up(
        plannable(session).cached().ensure_interface(limit_of(cancellation))));
  });
}

memplan_status* memplan_binding_start(const memplan_inference_session* session,
                                      const memplan_cancellation* cancellation, int64_t* missed) {
  return guarded([&] {
    required(missed, "the place for the result");
    MissedMemory own;
    const absl::Status status = plannable(session).start(limit_of(cancellation), &own);
    missed[0] = own.total_bytes;
    missed[1] = own.memory_bytes;
    must(status);
  });
}

memplan_status* memplan_binding_check_size(const memplan_inference_session* session,
                                           const memplan_input* inputs, size_t input_count) {
  return guarded([&] { must(plannable(session).check_size(values_of(inputs, input_count))); });
}

memplan_status* memplan_binding_run(const memplan_inference_session* session, int64_t may_prepare,
                                    const char* const* input_names, const memplan_value* inputs,
                                    size_t input_count, const char* const* output_names,
                                    size_t output_count, const memplan_run_options* options,
                                    const memplan_value** outputs, memplan_results** results) {
  return guarded([&] {
    const RunOptions own = run_options_of(options, output_names, output_count);
    const std::vector<NamedValue> values = values_of(input_names, inputs, input_count);
    serving::ServedModel& model = plannable(session);
    const auto run = [&] {
      return may_prepare != 0 ? model.run_from_plan(values, own)
                              : model.run_from_open_plan(values, own);
    };
    run_for_values(run, own, outputs, results);
  });
}

memplan_status* memplan_binding_take_warning(const memplan_inference_session* session) {
  return guarded([&] {
    if (const auto warning = plannable(session).take_warning()) must(refused(*warning));
  });
}

memplan_status* memplan_binding_model_path(const memplan_inference_session* session,
                                           const char** path) {
  return guarded([&] {
    *required(path, "the place for the result") =
        must(plannable(session).cached().intact_path())->c_str();
  });
}

memplan_status* memplan_binding_count_stock_run(const memplan_inference_session* session,
                                                const char* reason) {
  return guarded([&] { value_of(session)->count_stock_run(required(reason, "the reason")); });
}

memplan_status* memplan_binding_pause_opening(memplan_pause** pause) {
  return creating(pause, [] { return std::unique_lock(session::process_locks().loading); });
}
