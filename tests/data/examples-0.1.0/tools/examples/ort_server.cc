// The same server on stock ONNX Runtime, with no plan files.
// usage: example_ort_server models/squares.onnx models/cubes.onnx

#include <array>
#include <atomic>
#include <iostream>
#include <thread>
#include <vector>

#include <onnxruntime_cxx_api.h>

#include <memplan/onnxruntime.h>

namespace {

float serve(const memplan::OrtArena& arena, Ort::Session& session, int model,
            std::vector<float> input) {
  const std::int64_t count = std::ssize(input);
  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto x = Ort::Value::CreateTensor(cpu, input.data(), input.size(), &count, 1);
  const char* input_name = "x";
  const char* output_name = "y";
  std::vector<Ort::Value> outputs;
  {
    const auto run = arena.begin_run(std::to_string(model) + " " + std::to_string(count)).value();
    outputs = session.Run({}, &input_name, &x, 1, &output_name, 1);
  }  // The outputs outlive the run, so they are not in the arena.
  return outputs[0].GetTensorData<float>()[count - 1];
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const auto arena =
      memplan::OrtArena::create({.device = memplan::Device::host(), .arenas = 3}).value();
  Ort::Env environment;
  environment.RegisterAllocator(arena.allocator());
  Ort::SessionOptions options;
  options.AddConfigEntry("session.use_env_allocators", "1").DisableMemPattern();
  options.SetIntraOpNumThreads(1);
  std::array sessions = {Ort::Session(environment, argv[1], options),
                         Ort::Session(environment, argv[2], options)};

  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> workers(8);
    for (std::jthread& worker : workers) {
      worker = std::jthread([&] {
        for (int request = 0; request < 1000; ++request) {
          const auto x = static_cast<float>(request % 10);
          const float answer = serve(arena, sessions[request % 2], request % 2,
                                     std::vector<float>(64 << request % 5, x));
          if (answer != (request % 2 == 0 ? x * x - 2 * x : x * x * x + x * x)) ++wrong;
        }
      });
    }
  }
  const memplan::OrtArenaStats stats = arena.stats();
  std::cout << stats.replayed_runs << " runs replayed, " << wrong << " wrong, "
            << stats.unexpected_allocations << " unexpected allocations\n";
  return wrong == 0 && stats.replayed_runs > 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
