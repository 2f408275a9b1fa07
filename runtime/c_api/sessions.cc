#include <memplan/session.h>

#include "runtime/c_api/run_arguments.h"

namespace memplan::c {
namespace {

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  pointers.reserve(names.size());
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

struct NamedSession {
  Session session;
  std::vector<const char*> inputs = pointers_to(session.input_names());
  std::vector<const char*> outputs = pointers_to(session.output_names());
  std::vector<const char*> outputs_beside_state =
      pointers_to(session.output_names(/*with_state=*/true));
};

}  // namespace

template <>
struct HandleTraits<memplan_session> : HandleOf<NamedSession, Kind::kSession> {};
}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_session_create(const char* model_path, const memplan_plan* plan,
                                       const memplan_session_options* options,
                                       memplan_session** session) {
  return creating(session, [&] {
    const memplan_session_options given = options_of(options);
    const SessionOptions own = session_options_of(given);
    if (plan == nullptr && given.model_bytes == nullptr)
      return NamedSession{must(Session::create(required(model_path, "the path"), own))};
    const DeviceResolvedMemSchema schema = value_of(plan).to_schema();
    if (given.model_bytes == nullptr)
      return NamedSession{must(Session::create(required(model_path, "the path"), schema, own))};
    const absl::string_view bytes(static_cast<const char*>(given.model_bytes), given.model_size);
    return NamedSession{must(
        Session::create_in_memory(bytes, model_path != nullptr ? model_path : "", schema, own))};
  });
}

memplan_status* memplan_session_run(const memplan_session* session, const memplan_input* inputs,
                                    size_t input_count, const char* const* output_names,
                                    size_t output_count, const memplan_run_options* options,
                                    memplan_tensor** outputs) {
  return guarded([&] {
    const RunOptions own = run_options_of(options, output_names, output_count);
    const std::vector<NamedValue> values = values_of(inputs, input_count);
    run_for_tensors([&] { return value_of(session).session.run_values(values, own); }, own,
                    outputs);
  });
}

memplan_status* memplan_session_run_values(
    const memplan_session* session, const char* const* input_names, const memplan_value* inputs,
    size_t input_count, const char* const* output_names, size_t output_count,
    const memplan_run_options* options, const memplan_value** outputs, memplan_results** results) {
  return guarded([&] {
    const RunOptions own = run_options_of(options, output_names, output_count);
    const std::vector<NamedValue> values = values_of(input_names, inputs, input_count);
    run_for_values([&] { return value_of(session).session.run_values(values, own); }, own, outputs,
                   results);
  });
}

memplan_status* memplan_results_count(const memplan_results* results, int64_t* count) {
  return guarded([&] {
    *required(count, "the place for the result") = std::ssize(value_of(results).outputs.values());
  });
}

memplan_status* memplan_results_tensor(const memplan_results* results, size_t index,
                                       memplan_tensor** tensor) {
  return creating(tensor, [&] {
    const auto& [outputs, stream] = value_of(results);
    if (index >= outputs.values().size() || !outputs.values()[index].holds_numbers())
      must(invalid("there is no output ", index, " that is a tensor of numbers"));
    return Tensor{outputs.values()[index].owner, stream};
  });
}

memplan_status* memplan_session_input_type(const memplan_session* session, const char* name,
                                           const char** type) {
  return guarded([&] {
    *required(type, "the place for the result") =
        value_of(session).session.input_type(required(name, "the name")).c_str();
  });
}

memplan_status* memplan_cancellation_create(memplan_cancellation** cancellation) {
  return creating(cancellation, [] { return std::stop_source(); });
}

memplan_status* memplan_cancellation_cancel(const memplan_cancellation* cancellation) {
  return guarded([&] { value_of(cancellation).request_stop(); });
}

memplan_status* memplan_session_new_state(const memplan_session* session, memplan_state** state) {
  return creating(state, [&] { return must(value_of(session).session.new_state()); });
}

memplan_status* memplan_session_sleep(const memplan_session* session) {
  return guarded([&] { must(value_of(session).session.sleep()); });
}

memplan_status* memplan_session_trim(const memplan_session* session) {
  return guarded([&] { must(value_of(session).session.trim()); });
}

memplan_status* memplan_session_describe(const memplan_session* session,
                                         memplan_session_info* info) {
  return guarded([&] {
    const NamedSession& own = value_of(session);
    const SessionStats stats = own.session.stats();
    const Device device = own.session.arenas().device();
    fill(info, {.inputs = own.inputs.data(),
                .input_count = std::ssize(own.inputs),
                .outputs = own.outputs.data(),
                .output_count = std::ssize(own.outputs),
                .outputs_beside_state = own.outputs_beside_state.data(),
                .beside_state_count = std::ssize(own.outputs_beside_state),
                .runs = stats.runs,
                .kernel_calls = stats.kernel_calls,
                .allocations_in_arena = stats.allocations_in_arena,
                .allocations_in_pool = stats.allocations_in_pool,
                .unbound_tensors = stats.unbound_tensors,
                .graph_replays = stats.graph_replays,
                .cuda_device = device.is_cuda() ? device.ordinal() : -1,
                .fetched_weight_bytes = stats.fetched_weight_bytes});
  });
}

memplan_status* memplan_session_arenas(const memplan_session* session, memplan_arena_set** set) {
  return creating(set, [&] { return value_of(session).session.arenas(); });
}
