#include <memplan/session.h>

#include "runtime/c_api/boundary.h"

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

std::vector<SessionInput> inputs_of(const memplan_input* inputs, std::size_t count) {
  std::vector<SessionInput> own;
  for (const memplan_input& input : span_of(inputs, count, "the list of inputs")) {
    const ShapeView shape = shape_of(input.shape, input.rank);
    own.push_back({required(input.name, "an input's name"),
                   static_cast<DatumType>(small_count(input.dtype, "a dtype")),
                   {shape.begin(), shape.end()},
                   input.data});
  }
  return own;
}

}  // namespace

template <>
struct Meaning<memplan_session> : Holds<NamedSession, Kind::kSession> {};

}  // namespace memplan::c

using namespace memplan;
using namespace memplan::c;

memplan_status* memplan_session_create(const char* model_path, const memplan_plan* plan,
                                       const memplan_session_options* options,
                                       memplan_session** session) {
  return creating(session, [&] {
    const memplan_session_options given = options_of(options);
    SessionOptions own{
        .threads = small_count(given.threads, "threads"),
        .arena_count = given.arena_count == 0 ? 1 : small_count(given.arena_count, "arena_count"),
        .budget = budget_of(given.budget),
        .onnxruntime = given.onnxruntime != nullptr ? given.onnxruntime : "",
        .onnxruntime_api = given.onnxruntime_api};
    if (given.arenas != nullptr) own.arenas = value_of(given.arenas);
    // Said also on a machine with no GPU to open.
    if (given.device != nullptr && absl::string_view(given.device).substr(0, 4) == "cuda")
      must(internal::session_needs_host());
    if (given.device != nullptr) own.device = device_of(given.device);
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
    const memplan_run_options given = options_of(options);
    RunOptions own;
    if (given.state != nullptr) own.state = value_of(given.state);
    if (given.timeout_seconds != nullptr) own.deadline = deadline_of(*given.timeout_seconds);
    for (const char* name : span_of(output_names, output_count, "the list of outputs"))
      own.outputs.emplace_back(required(name, "an output's name"));
    if (output_count > 0) required(outputs, "the place for the outputs");
    const std::vector<DeviceTensor> tensors =
        must(value_of(session).session.run(inputs_of(inputs, input_count), own));
    std::vector<std::unique_ptr<memplan_tensor, decltype(&memplan_free)>> made;
    made.reserve(output_count);
    for (std::size_t i = 0; i < output_count; ++i)
      made.emplace_back(make_handle<memplan_tensor>(tensors[i]), memplan_free);
    for (std::size_t i = 0; i < output_count; ++i) outputs[i] = made[i].release();
  });
}

memplan_status* memplan_session_new_state(const memplan_session* session, memplan_state** state) {
  return creating(state, [&] { return must(value_of(session).session.new_state()); });
}

memplan_status* memplan_session_describe(const memplan_session* session,
                                         memplan_session_info* info) {
  return guarded([&] {
    const NamedSession& own = value_of(session);
    const SessionStats stats = own.session.stats();
    fill(info, {.inputs = own.inputs.data(),
                .input_count = std::ssize(own.inputs),
                .outputs = own.outputs.data(),
                .output_count = std::ssize(own.outputs),
                .outputs_beside_state = own.outputs_beside_state.data(),
                .beside_state_count = std::ssize(own.outputs_beside_state),
                .runs = stats.runs,
                .kernel_calls = stats.kernel_calls,
                .allocations_in_arena = stats.allocations_in_arena,
                .allocations_in_pool = stats.allocations_in_pool});
  });
}

memplan_status* memplan_session_arenas(const memplan_session* session, memplan_arena_set** set) {
  return creating(set, [&] { return value_of(session).session.arenas(); });
}
