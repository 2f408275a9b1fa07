#include "runtime/c_api/run_arguments.h"

#include <absl/strings/str_split.h>

#include "schema/base/text.h"

namespace memplan::c {
namespace {

// Each text is KEY=VALUE.
std::map<std::string, std::string> pairs_of(const char* const* texts, std::size_t count,
                                            const char* name) {
  std::map<std::string, std::string> pairs;
  for (const std::string& text : texts_of(texts, count, name))
    pairs.insert(
        std::pair<std::string, std::string>(absl::StrSplit(text, absl::MaxSplits('=', 1))));
  return pairs;
}

}  // namespace

std::vector<std::string> texts_of(const char* const* texts, std::size_t count, const char* name) {
  std::vector<std::string> own;
  for (const char* text : span_of(texts, count, name)) own.emplace_back(required(text, name));
  return own;
}

SessionOptions session_options_of(const memplan_session_options& given) {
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
      .config_entries = pairs_of(given.config_entries, given.config_entry_count, "a config entry")};
  if (given.arenas != nullptr) own.arenas = value_of(given.arenas);
  if (given.device != nullptr) own.device = device_of(given.device);
  return own;
}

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
  if (given.last_tokens != 0) own.last_tokens = given.last_tokens;
  own.output_buffers = inputs_of(given.output_buffers, given.output_buffer_count);
  return own;
}

std::vector<NamedValue> values_of(const char* const* names, const memplan_value* inputs,
                                  std::size_t count) {
  std::vector<std::string> own_names = texts_of(names, count, "an input's name");
  std::vector<NamedValue> values;
  for (const memplan_value& input : span_of(inputs, count, "the list of inputs"))
    values.push_back({std::move(own_names[values.size()]), value_from(input)});
  return values;
}

std::vector<NamedValue> values_of(const memplan_input* inputs, std::size_t count) {
  std::vector<NamedValue> values;
  for (auto& [name, dtype, shape, data] : inputs_of(inputs, count))
    values.push_back({std::move(name), {.dtype = dtype, .shape = std::move(shape), .data = data}});
  return values;
}

void run_for_tensors(Serve run, const RunOptions& options, memplan_tensor** outputs) {
  const std::vector<std::string>& names = options.outputs;
  if (!names.empty()) required(outputs, "the place for the outputs");
  const std::vector<SessionValue> values = must(run());
  std::vector<std::unique_ptr<memplan_tensor, decltype(&memplan_free)>> made;
  made.reserve(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!values[i].holds_numbers())
      must(invalid("output ", quote(names[i]),
                   " is not a tensor of numbers; ask for it with run_values"));
    made.emplace_back(
        make_handle<memplan_tensor>(values[i].owner, options.stream.value_or(nullptr)),
        memplan_free);
  }
  for (std::size_t i = 0; i < names.size(); ++i) outputs[i] = made[i].release();
}

void run_for_values(Serve run, const RunOptions& options, const memplan_value** outputs,
                    memplan_results** results) {
  required(outputs, "the place for the outputs");
  required(results, "the place for the results");
  *results =
      make_handle<memplan_results>(DescribedValues(must(run())), options.stream.value_or(nullptr));
  *outputs = value_of(*results).outputs.descriptions();
}

}  // namespace memplan::c
