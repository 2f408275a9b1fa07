// The completed configuration follows that of Triton's own backend for ONNX Runtime, so that a
// model can move between the two without its clients noticing. But first axes with different names
// are not taken for a batch, since Triton would refuse valid requests.
#include "runtime/triton/model_config.h"

#include <filesystem>

#include <absl/strings/str_split.h>

#include "runtime/serving/stock_options.h"
#include "runtime/triton/data_types.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/compiled/manifest.h"
#include "schema/onnx/weightless_parser.h"
#include "schema/plan/state_pattern.h"

namespace memplan::triton {
namespace {

namespace fs = std::filesystem;
using Values = std::vector<onnx::ValueInfoProto>;

// Triton writes some numbers as text.
std::int64_t number_of(const Json& value) {
  return value.is_string() ? std::stoll(value.get<std::string>()) : value.get<std::int64_t>();
}

std::int64_t number_at(const Json& object, const char* path) {
  return number_of(object.value(Json::json_pointer(path), Json(0)));
}

absl::Status find_model(const fs::path& folder, const Json& config, ModelConfig& made) {
  const std::string given = config.value("default_model_filename", "");
  for (const fs::path& path : given.empty()
                                  ? std::vector{folder / "model.onnx", folder / "compiled", folder}
                                  : std::vector{folder / given}) {
    made.is_compiled = fs::exists(path / kManifestName);
    made.path = fs::is_directory(path) && !made.is_compiled ? path / "model.onnx" : path;
    if (fs::exists(made.path)) return absl::OkStatus();
  }
  return absl::NotFoundError(
      absl::StrCat(printable(folder.string()), " has no ",
                   given.empty() ? "model.onnx, and no folder named compiled" : printable(given)));
}

absl::Status check_supported(const Json& config) {
  for (const char* path : {"/batch_input", "/batch_output", "/sequence_batching/state",
                           "/optimization/execution_accelerators/gpu_execution_accelerator",
                           "/optimization/execution_accelerators/cpu_execution_accelerator"}) {
    if (!config.value(Json::json_pointer(path), Json()).empty())
      return absl::UnimplementedError(
          absl::StrCat("the memplan backend does not support ", path + 1));
  }
  return absl::OkStatus();
}

absl::Status read_options(const Json& config, ModelConfig& made) {
  InferenceOptions& options = made.options;
  const Json parameters = config.value("parameters", Json::object());
  for (const auto& [key, parameter] : parameters.items()) {
    const std::string value = parameter.value("string_value", "");
    if (key == "intra_op_thread_count") {
      if (!absl::SimpleAtoi(value, &options.session.threads))
        return invalid(key, " is ", quote(value), ", and no number");
    } else if (key == "last_tokens") {
      if (!absl::SimpleAtoi(value, &made.last_tokens.emplace()) || *made.last_tokens < 1)
        return invalid(key, " is ", quote(value), ", and no number from 1 up");
    } else if (key == "dims") {
      options.dims = {value};
    } else if (key == "state") {
      options.state = absl::StrSplit(value, ',');
    } else if (key == "memory") {
      options.memory = value;
    } else if (key.starts_with("session.") || key.starts_with("optimization.") ||
               key.starts_with("mlas.")) {
      options.session.config_entries[key] = value;
    } else {
      warn(absl::StrCat("the memplan backend ignores the parameter ", quote(key), " of ",
                        printable(made.path)));
    }
  }
  const std::map<std::int64_t, int> levels = {
      {-1, 1}, {1, 2}, {2, 0}};  // From Triton's to ONNX Runtime's.
  if (const auto level = levels.find(number_at(config, "/optimization/graph/level"));
      level != levels.end())
    options.optimization_level = level->second;
  if (made.is_compiled &&
      (!options.dims.empty() || !options.state.empty() || !options.memory.empty()))
    return invalid(
        "the parameters dims, state and memory are for compiling, and the model is compiled");
  return serving::adopt_stock_options(options);
}

struct Ports {
  Values inputs;
  Values outputs;
  std::set<std::string> defaults;
  std::set<std::string> state;  // The names of its inputs and outputs.

  // Returns whether there were any.
  bool drop_state() {
    const auto is_state = [&](const onnx::ValueInfoProto& value) {
      return state.contains(value.name());
    };
    return std::erase_if(inputs, is_state) + std::erase_if(outputs, is_state) > 0;
  }
};

absl::StatusOr<Ports> read_ports(const ModelConfig& made) {
  Ports ports;
  std::string path = made.path;
  if (made.is_compiled) {
    MEMPLAN_ASSIGN_OR_RETURN(const Manifest manifest, load_manifest(path));
    MEMPLAN_ASSIGN_OR_RETURN(const auto plan, load_plan_of(path, manifest.variants.front()));
    for (const StatePair& pair : plan.profiles.front().states)
      ports.state.insert({plan.tensors[pair.input].name, plan.tensors[pair.output].name});
    path += "/" + manifest.variants.front().model.name;
  }
  onnx::ModelProto model;
  MEMPLAN_RETURN_IF_ERROR(parse_without_weights({path}, model));
  ports.inputs.assign(model.graph().input().begin(), model.graph().input().end());
  ports.outputs.assign(model.graph().output().begin(), model.graph().output().end());
  for (const onnx::TensorProto& weight : model.graph().initializer())
    ports.defaults.insert(weight.name());
  for (const onnx::ValueInfoProto& input : ports.inputs) {
    for (const std::string& pattern : made.options.state) {
      if (const auto output = output_paired_with(input.name(), pattern))
        ports.state.insert({input.name(), *output});
    }
  }
  return ports;
}

// Nothing if the model does not tell the rank.
std::optional<std::vector<std::int64_t>> dims_of(const onnx::ValueInfoProto& value) {
  if (!value.type().tensor_type().has_shape()) return std::nullopt;
  std::vector<std::int64_t> dims;
  for (const auto& dim : value.type().tensor_type().shape().dim())
    dims.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : -1);
  return dims;
}

// Each tensor must start with a free axis, which the config leaves out wherever it gives dims.
// `names` gets what those axes are called.
bool could_have_a_batch(const Values& values, const Json& listed,
                        const std::set<std::string>& defaults, std::set<std::string>& names) {
  return std::ranges::all_of(values, [&](const onnx::ValueInfoProto& value) {
    if (defaults.contains(value.name())) return true;
    const std::vector<std::int64_t> dims = dims_of(value).value_or(std::vector<std::int64_t>());
    if (dims.empty() || dims.front() != -1) return false;
    names.insert(value.type().tensor_type().shape().dim(0).dim_param());
    return std::ranges::none_of(listed, [&](const Json& entry) {
      return entry["name"] == value.name() && entry.value("dims", Json()).size() == dims.size();
    });
  });
}

absl::Status complete_entry(const onnx::ValueInfoProto& value, bool has_batch, Json& entry) {
  const DataType type =
      data_type_of(static_cast<DatumType>(value.type().tensor_type().elem_type()));
  if (type == 0) return absl::UnimplementedError("Triton has no type for it");
  const char* const type_name = kDataTypes[type].in_config;
  if (entry.value("data_type", "TYPE_INVALID") == "TYPE_INVALID") entry["data_type"] = type_name;
  if (entry["data_type"] != type_name)
    return invalid("the model has it as ", type_name, ", not ", entry["data_type"].dump());
  if (entry.value("allow_ragged_batch", false))
    return absl::UnimplementedError("the memplan backend does not support allow_ragged_batch");
  std::optional<std::vector<std::int64_t>> dims = dims_of(value);
  if (has_batch && dims && (dims->empty() || dims->front() != -1))
    return invalid("its first axis is not free, so max_batch_size must be 0");
  if (!entry.value("dims", Json()).empty()) return absl::OkStatus();
  if (!dims)
    return invalid("the model does not tell its rank, so the configuration must give its dims");
  if (has_batch) dims->erase(dims->begin());
  if (has_batch && dims->empty()) entry["reshape"] = {{"shape", Json::array()}};
  entry["dims"] = dims->empty() ? std::vector<std::int64_t>{1} : *dims;
  return absl::OkStatus();
}

absl::Status complete_list(const char* kind, const Values& values, bool has_batch, Json& listed) {
  for (Json& entry : listed) {
    const std::string name = entry["name"];
    const auto value = std::ranges::find(values, name, &onnx::ValueInfoProto::name);
    if (value == values.end()) return invalid("the model has no ", kind, " ", quote(name));
    MEMPLAN_RETURN_IF_ERROR(with_context(absl::StrCat(kind, " ", quote(name)),
                                         complete_entry(*value, has_batch, entry)));
  }
  return absl::OkStatus();
}

bool has_name(const Json& list, const std::string& name) {
  return std::ranges::any_of(list, [&](const Json& entry) { return entry["name"] == name; });
}

absl::Status complete(const Ports& ports, bool completes, std::int64_t default_batch,
                      Json& config) {
  Json& inputs = config["input"];
  Json& outputs = config["output"];
  std::set<std::string> first_axes;
  if (completes && number_at(config, "/max_batch_size") == 0 &&
      could_have_a_batch(ports.inputs, inputs, ports.defaults, first_axes) &&
      could_have_a_batch(ports.outputs, outputs, {}, first_axes) && first_axes.size() == 1) {
    config["max_batch_size"] = default_batch;
    if (default_batch > 1 && !config.contains("sequence_batching") &&
        !config.contains("dynamic_batching"))
      config["dynamic_batching"] = Json::object();
  }
  const Json controls =
      config.value("/sequence_batching/control_input"_json_pointer, Json::array());
  for (const onnx::ValueInfoProto& input : ports.inputs) {
    if (ports.defaults.contains(input.name()) || has_name(inputs, input.name()) ||
        has_name(controls, input.name()))
      continue;
    if (!completes) return invalid("the configuration lacks the input ", quote(input.name()));
    inputs.push_back({{"name", input.name()}});
  }
  // A list of only some is the user's choice.
  if (completes && outputs.empty()) {
    for (const onnx::ValueInfoProto& output : ports.outputs)
      outputs.push_back({{"name", output.name()}});
  }
  const bool has_batch = number_at(config, "/max_batch_size") > 0;
  MEMPLAN_RETURN_IF_ERROR(complete_list("input", ports.inputs, has_batch, inputs));
  return complete_list("output", ports.outputs, has_batch, outputs);
}

std::optional<std::vector<NamedValue>> largest_request_of(const Ports& ports, const Json& listed,
                                                          const ModelConfig& made) {
  std::vector<NamedValue> request;
  for (const onnx::ValueInfoProto& input : ports.inputs) {
    if (ports.defaults.contains(input.name())) continue;
    const auto entry =
        std::ranges::find_if(listed, [&](const Json& own) { return own["name"] == input.name(); });
    if (entry == listed.end()) return std::nullopt;
    SessionValue value{.dtype = static_cast<DatumType>(input.type().tensor_type().elem_type())};
    if (made.most_rows > 0) value.shape.push_back(made.most_rows);
    for (const Json& dim : entry->value("/reshape/shape"_json_pointer, (*entry)["dims"]))
      value.shape.push_back(number_of(dim));
    if (made.scalars.contains(input.name())) value.shape.clear();
    if (std::ranges::count(value.shape, -1) > 0) return std::nullopt;
    request.push_back({input.name(), std::move(value)});
  }
  return request;
}

ModelConfig::Sequences sequences_of(const Json& batcher, std::int64_t most_rows) {
  constexpr std::int64_t kTritonsDefaultPause = 1'000'000;
  const std::int64_t pause = number_at(batcher, "/max_sequence_idle_microseconds");
  const std::int64_t delay = std::max(number_at(batcher, "/direct/max_queue_delay_microseconds"),
                                      number_at(batcher, "/oldest/max_queue_delay_microseconds"));
  const std::int64_t slots =
      std::max<std::int64_t>({number_at(batcher, "/oldest/max_candidate_sequences"), most_rows, 1});
  return {static_cast<std::size_t>(slots),
          std::chrono::microseconds((pause > 0 ? pause : kTritonsDefaultPause) + delay)};
}

}  // namespace

absl::StatusOr<ModelConfig> ModelConfig::read(const std::string& version_folder, Json& config,
                                              bool completes, std::int64_t default_batch) {
  ModelConfig made;
  MEMPLAN_RETURN_IF_ERROR(check_supported(config));
  MEMPLAN_RETURN_IF_ERROR(find_model(version_folder, config, made));
  MEMPLAN_RETURN_IF_ERROR(read_options(config, made));
  absl::StatusOr<Ports> ports = read_ports(made);
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(made.path), ports.status()));
  const bool has_sequences = config.contains("sequence_batching");
  if (!has_sequences && !made.options.state.empty())
    return invalid("the parameter state needs sequence_batching");
  const bool has_state = has_sequences && (ports->drop_state() || !made.options.state.empty());
  if (made.last_tokens && !has_state)
    return invalid("the parameter last_tokens needs a state, which tells what a token is");

  made.declares_batch = number_at(config, "/max_batch_size") > 0;
  MEMPLAN_RETURN_IF_ERROR(complete(*ports, completes, default_batch, config));
  made.most_rows = number_at(config, "/max_batch_size");
  for (const onnx::ValueInfoProto& input : ports->inputs) made.inputs.insert(input.name());
  for (const Values& values : {ports->inputs, ports->outputs}) {
    for (const onnx::ValueInfoProto& value : values) {
      if (dims_of(value) == std::vector<std::int64_t>()) made.scalars.insert(value.name());
    }
  }
  made.largest_request = largest_request_of(*ports, config["input"], made);
  if (has_state) made.sequences = sequences_of(config["sequence_batching"], made.most_rows);
  return made;
}

}  // namespace memplan::triton
