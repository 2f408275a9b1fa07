// Stock ONNX Runtime with its own arena and with the adapter.
// usage: ort_bench MODEL [DIMS]. Prints one JSON object.

#include <cstring>
#include <iostream>

#include <absl/strings/str_format.h>
#include <onnxruntime_cxx_api.h>

#include <memplan/onnxruntime.h>

#include "planner/dims/dim_space.h"
#include "planner/dims/dim_text.h"
#include "planner/read/model.h"
#include "runtime/adapters/session/weights.h"
#include "tools/bench/timing.h"
#include "tools/execute/seeded_data.h"

namespace memplan::bench {
namespace {

std::string with_weights(const Model& model) {
  onnx::ModelProto proto = *model.proto;
  const absl::Status status =
      session::WeightReader{model.source, execute::seeded_weight}.embed(*proto.mutable_graph());
  if (!status.ok()) throw std::runtime_error(status.ToString());
  return proto.SerializeAsString();
}

void measure(const std::string& path, const std::vector<std::string>& dims) {
  const Model model = read_model({path}).value();
  const DimSpace space = DimSpace::create(model.graph, {parse_dim_bindings(dims).value()}).value();
  const DimPoint point = space.point(space.top_corner()).value();
  const OrtArena arena = OrtArena::create({.device = Device::host()}).value();
  Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  environment.RegisterAllocator(arena.allocator());

  std::vector<Ort::Session> sessions;  // Pattern on, pattern off, adapter.
  const std::string bytes = with_weights(model);
  for (int kind = 0; kind < 3; ++kind) {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1).AddConfigEntry("session.use_env_allocators",
                                                   kind == 2 ? "1" : "0");
    options.AddConfigEntry("session.use_device_allocator_for_initializers", "1");
    if (kind > 0) options.DisableMemPattern();
    sessions.emplace_back(environment, bytes.data(), bytes.size(), options);
  }
  const auto statistic = [&](int kind, const char* name) {
    return std::stoll(Ort::Allocator(sessions[kind], Ort::MemoryInfo::CreateCpu(OrtArenaAllocator,
                                                                                OrtMemTypeDefault))
                          .GetStats()
                          .GetValue(name));
  };
  const std::array weights = {statistic(0, "InUse"), statistic(1, "InUse")};

  std::vector<const char*> input_names;
  std::vector<Ort::Value> inputs;
  for (std::size_t i = 0; i < model.graph.inputs.size(); ++i) {
    const std::string& name = model.graph.tensors[model.graph.inputs[i].tensor].name;
    const auto type = sessions[0].GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetElementType();
    const Dims& shape = point.input_dims[i];
    const std::string data = execute::seeded_input(name, static_cast<DatumType>(type), shape);
    inputs.push_back(Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                              shape.size(), type));
    std::ranges::copy(data, inputs.back().GetTensorMutableData<char>());
    input_names.push_back(name.c_str());
  }
  const std::string output_name = sessions[0].GetOutputNames()[0];
  std::array<std::string, 3> results;
  const auto run = [&](int kind) {
    return [&, kind] {
      std::optional<OrtArena::Run> scope;
      if (kind == 2) scope.emplace(arena.begin_run("only").value());
      const char* name = output_name.c_str();
      const auto outputs =
          sessions[kind].Run({}, input_names.data(), inputs.data(), inputs.size(), &name, 1);
      scope.reset();
      results[kind].assign(outputs[0].GetTensorData<char>(), outputs[0].GetTensorSizeInBytes());
    };
  };
  const auto times = race(50, {run(0), run(1), run(2)});
  const OrtArenaStats stats = arena.stats();
  std::cout
      << absl::StrFormat(
             R"({"ns": [%f, %f, %f], "own": [%d, %d], "arena": %d, "dynamic": %d, "peak": %d, "unexpected": %d, "identical": %v})",
             times[0], times[1], times[2], statistic(0, "TotalAllocated") - weights[0],
             statistic(1, "TotalAllocated") - weights[1], stats.arena_bytes, stats.dynamic_bytes,
             stats.trace_peak_bytes, stats.unexpected_allocations, results[0] == results[2])
      << "\n";
}

}  // namespace
}  // namespace memplan::bench

int main(int argc, char** argv) try {
  memplan::bench::measure(argv[1], {argv + 2, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
