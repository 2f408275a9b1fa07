#include "tools/export/running/test_data.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/tensor_data.h"

namespace memplan::running {
namespace {

namespace fs = std::filesystem;

absl::Status read_tensor(const fs::path& file, std::size_t number,
                         const std::vector<TensorId>& candidates, const Graph& graph,
                         Values& values) {
  onnx::TensorProto tensor;
  std::ifstream stream(file, std::ios::binary);
  if (!tensor.ParseFromIstream(&stream) || tensor.data_type() == 0)
    return invalid("not an ONNX TensorProto");
  const auto has_name = [&](TensorId id) { return graph.tensors[id].name == tensor.name(); };
  if (const auto named = std::ranges::find_if(candidates, has_name); named != candidates.end())
    number = named - candidates.begin();
  if (number >= candidates.size())
    return invalid("the model has only ", candidates.size(), " of these");
  const auto dtype = static_cast<DatumType>(tensor.data_type());
  MEMPLAN_RETURN_IF_ERROR(tensor_bytes(dtype, tensor.dims()).status());
  MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, load_tensor_bytes(tensor, {file}));
  DeviceTensor& value = values[candidates[number]];
  MEMPLAN_ASSIGN_OR_RETURN(value, session::allocate_on_host(dtype, tensor.dims()));
  std::ranges::copy(bytes, value.data_as<char>());
  return absl::OkStatus();
}

absl::StatusOr<Values> read_all(const fs::path& folder, const char* kind,
                                const std::vector<TensorId>& candidates, const Graph& graph) {
  Values values(graph.tensors.size());
  for (std::size_t number = 0; number <= candidates.size(); ++number) {
    const fs::path file = folder / absl::StrCat(kind, "_", number, ".pb");
    if (fs::exists(file))
      MEMPLAN_RETURN_IF_ERROR(with_context(printable(file.string()),
                                           read_tensor(file, number, candidates, graph, values)));
  }
  return values;
}

absl::StatusOr<TestData> read_set(const fs::path& folder, const Model& model) {
  const Graph& graph = model.graph;
  std::vector<TensorId> inputs;
  inputs.reserve(graph.inputs.size());
  for (const GraphInput& input : graph.inputs) inputs.push_back(input.tensor);
  std::vector<TensorId> outputs;
  for (const onnx::ValueInfoProto& output : model.proto->graph().output())
    outputs.push_back(std::ranges::find(graph.tensors, output.name(), &TensorInfo::name) -
                      graph.tensors.begin());
  TestData data{folder.string()};
  MEMPLAN_ASSIGN_OR_RETURN(data.inputs, read_all(folder, "input", inputs, graph));
  MEMPLAN_ASSIGN_OR_RETURN(data.outputs, read_all(folder, "output", outputs, graph));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (data.inputs[inputs[i]]) continue;
    return invalid(printable(data.folder), ": there is no input_", i, ".pb for ",
                   quote(graph.tensors[inputs[i]].name));
  }
  return data;
}

}  // namespace

absl::StatusOr<std::vector<TestData>> read_test_data(const std::string& folder,
                                                     const Model& model) {
  if (!fs::is_directory(folder)) return invalid(printable(folder), ": not a folder");
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("test_data_set_"))
      folders.push_back(entry.path());
  }
  if (folders.empty()) folders.emplace_back(folder);
  std::ranges::sort(folders);
  std::vector<TestData> sets;
  for (const fs::path& each : folders) {
    MEMPLAN_ASSIGN_OR_RETURN(sets.emplace_back(), read_set(each, model));
  }
  return sets;
}

absl::StatusOr<std::optional<double>> compare_with(const TestData& data, const Values& outputs,
                                                   const DeviceResolvedMemSchema& schema) {
  std::optional<double> largest;
  for (std::size_t id = 0; id < data.outputs.size(); ++id) {
    if (!data.outputs[id]) continue;
    MEMPLAN_ASSIGN_OR_RETURN(
        const double error,
        compare_values(outputs[id], data.outputs[id], tolerance_for(schema),
                       "output " + quote(schema.tensors[id].name) + " differs from its file"));
    largest = std::max(largest.value_or(0), error);
  }
  return largest;
}

}  // namespace memplan::running
