#include <memplan/session.h>

#include <absl/strings/str_split.h>

#include "runtime/c_api/boundary.h"
#include "runtime/c_api/values.h"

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

std::vector<std::string> texts_of(const char* const* texts, std::size_t count, const char* name) {
  std::vector<std::string> own;
  for (const char* text : span_of(texts, count, name)) own.emplace_back(required(text, name));
  return own;
}

// Each text is KEY=VALUE.
std::map<std::string, std::string> pairs_of(const char* const* texts, std::size_t count,
                                            const char* name) {
  std::map<std::string, std::string> pairs;
  for (const std::string& text : texts_of(texts, count, name))
    pairs.insert(
        std::pair<std::string, std::string>(absl::StrSplit(text, absl::MaxSplits('=', 1))));
  return pairs;
}

struct Results {
  DescribedValues outputs;
  Stream stream = nullptr;
};

}  // namespace

template <>
struct HandleTraits<memplan_session> : HandleOf<NamedSession, Kind::kSession> {};
template <>
struct HandleTraits<memplan_cancellation> : HandleOf<std::stop_source, Kind::kCancellation> {};
template <>
struct HandleTraits<memplan_results> : HandleOf<Results, Kind::kResults> {};

namespace {

RunOptions run_options_of(const memplan_run_options* options, const char* const* output_names,
                          std::size_t output_count) {
  const memplan_run_options given = options_of(options);
  RunOptions own{.outputs = texts_of(output_names, output_count, "an output's name")};
  if (given.state != nullptr) own.state = value_of(given.state);
  if (given.timeout_seconds != nullptr) own.deadline = deadline_of(*given.timeout_seconds);
  if (given.cancellation != nullptr) own.stop = value_of(given.cancellation).get_token();
  if (given.stream != nullptr) own.stream = stream_of(given.stream);
  if (given.output_place < MEMPLAN_LIKE_INPUTS || given.output_place > MEMPLAN_ON_HOST)
    must(invalid("output_place cannot be ", given.output_place));
  if (given.output_place != MEMPLAN_LIKE_INPUTS)
    own.outputs_on_device = given.output_place == MEMPLAN_ON_DEVICE;
  return own;
}

}  // namespace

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
        .onnxruntime_api = given.onnxruntime_api,
        .custom_op_libraries =
            texts_of(given.custom_op_libraries, given.custom_op_library_count, "a library's path"),
        .cuda_options = pairs_of(given.cuda_options, given.cuda_option_count, "a CUDA option"),
        .cuda_graphs = given.cuda_graphs != 0,
        .keeps_idle_memory = given.keeps_idle_memory != 0,
        .config_entries =
            pairs_of(given.config_entries, given.config_entry_count, "a config entry")};
    if (given.arenas != nullptr) own.arenas = value_of(given.arenas);
    if (given.device != nullptr) own.device = device_of(given.device);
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
    if (output_count > 0) required(outputs, "the place for the outputs");
    const std::vector<DeviceTensor> tensors =
        must(value_of(session).session.run(inputs_of(inputs, input_count), own));
    std::vector<std::unique_ptr<memplan_tensor, decltype(&memplan_free)>> made;
    made.reserve(output_count);
    for (std::size_t i = 0; i < output_count; ++i)
      made.emplace_back(make_handle<memplan_tensor>(tensors[i], own.stream.value_or(nullptr)),
                        memplan_free);
    for (std::size_t i = 0; i < output_count; ++i) outputs[i] = made[i].release();
  });
}

memplan_status* memplan_session_run_values(
    const memplan_session* session, const char* const* input_names, const memplan_value* inputs,
    size_t input_count, const char* const* output_names, size_t output_count,
    const memplan_run_options* options, const memplan_value** outputs, memplan_results** results) {
  return guarded([&] {
    required(outputs, "the place for the outputs");
    required(results, "the place for the results");
    const RunOptions own = run_options_of(options, output_names, output_count);
    std::vector<std::string> names = texts_of(input_names, input_count, "an input's name");
    std::vector<NamedValue> values;
    for (const memplan_value& input : span_of(inputs, input_count, "the list of inputs"))
      values.push_back({std::move(names[values.size()]), value_from(input)});
    *results = make_handle<memplan_results>(
        DescribedValues(must(value_of(session).session.run_values(values, own))),
        own.stream.value_or(nullptr));
    *outputs = value_of(*results).outputs.descriptions();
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
                .cuda_device = device.is_cuda() ? device.ordinal() : -1});
  });
}

memplan_status* memplan_session_arenas(const memplan_session* session, memplan_arena_set** set) {
  return creating(set, [&] { return value_of(session).session.arenas(); });
}
