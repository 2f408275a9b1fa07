// Eight threads serve a model at mixed sizes on stock ONNX Runtime, out of one arena.
// usage: example_ort_server MODEL RECORDING [MOST_BATCH MOST_TOKENS REQUESTS THREADS], for a model
// whose inputs are all int64[batch, tokens], such as models/transformer_encoder.onnx.

#include <array>
#include <atomic>
#include <iostream>
#include <random>
#include <thread>
#include <vector>

#include <onnxruntime_cxx_api.h>

#include <memplan/onnxruntime.h>

namespace {

// Whether the output has a row for each token.
bool serve(const memplan::OrtArena::Model& model, Ort::Session& session,
           std::array<std::int64_t, 2> shape) {
  const std::vector<std::string> input_names = session.GetInputNames();
  const std::string output_name = session.GetOutputNames().front();
  std::vector<std::int64_t> ones(shape[0] * shape[1], 1);
  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  std::vector<const char*> names;
  std::vector<Ort::Value> inputs;
  std::vector<const OrtValue*> values;
  for (const std::string& name : input_names) {
    names.push_back(name.c_str());
    inputs.push_back(
        Ort::Value::CreateTensor(cpu, ones.data(), ones.size(), shape.data(), shape.size()));
    values.push_back(inputs.back());
  }
  const char* output = output_name.c_str();
  std::vector<Ort::Value> outputs;
  {
    const auto run = model.begin_run(names.data(), values.data(), values.size()).value();
    outputs = session.Run({}, names.data(), inputs.data(), inputs.size(), &output, 1);
  }  // The outputs outlive the run, so they are not in the arena.
  return outputs[0].GetTensorTypeAndShapeInfo().GetShape()[1] == shape[1];
}

}  // namespace

int main(int argc, char** argv) try {
  const auto number = [&](int index, int fallback) {
    return index < argc ? std::stoi(argv[index]) : fallback;
  };
  const auto arena =
      memplan::OrtArena::create(Ort::GetApi(), {.device = memplan::Device::host()}).value();
  const auto model = arena.load_model(argv[2]).value();
  const auto warnings = model
                            .warnings({.model_path = argv[1],
                                       .onnxruntime_version = Ort::GetVersionString(),
                                       .threads = 1,
                                       .reuses_buffers = true})
                            .value();
  for (const std::string& warning : warnings) std::cerr << "warning: " << warning << "\n";

  Ort::Env environment;
  environment.RegisterAllocator(arena.allocator());
  Ort::SessionOptions options;
  options.AddConfigEntry("session.use_env_allocators", "1").DisableMemPattern();
  options.SetIntraOpNumThreads(1);
  Ort::Session session(environment, argv[1], options);

  std::atomic<int> requests = 0;
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> workers(number(6, 8));
    for (std::jthread& worker : workers) {
      worker = std::jthread([&] {
        for (int request = requests++; request < number(5, 800); request = requests++) {
          std::mt19937 random(request);
          const auto up_to = [&](int most) {
            return std::uniform_int_distribution<std::int64_t>(1, most)(random);
          };
          if (!serve(model, session, {up_to(number(3, 4)), up_to(number(4, 64))})) ++wrong;
        }
      });
    }
  }
  const memplan::OrtArenaStats stats = arena.stats();
  std::cout << stats.replayed_runs << " runs replayed, " << wrong << " wrong, "
            << stats.unexpected_allocations << " unexpected allocations, an arena of "
            << stats.arena_bytes << " bytes\n";
  return wrong == 0 && stats.replayed_runs > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
