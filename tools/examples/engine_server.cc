// Eight threads serve two models at mixed sizes out of one arena, on an engine of their own.
// usage: example_engine_server SQUARES_PLAN CUBES_PLAN, for models/squares.onnx and
// models/cubes.onnx.

#include <atomic>
#include <iostream>
#include <thread>

#include <memplan/arena_set.h>

#include "executor.h"

namespace {

absl::StatusOr<float> serve(const memplan::ArenaSet& arenas, int model,
                            const std::vector<float>& input) {
  const std::vector<memplan::DimSize> dims = {{"n", std::ssize(input)}};
  auto lease = arenas.acquire_for(model, dims);
  if (!lease.ok()) return lease.status();
  auto pool = lease->pool(model, dims);
  if (!pool.ok()) return pool.status();
  auto output = example::execute(*pool, input);
  if (!output.ok()) return output.status();
  return output->data_as<float>()[input.size() - 1];
}  // The bytes are free again once the lease, the pool and the output are gone.

}  // namespace

int main(int /*argc*/, char** argv) try {
  const auto arenas =
      memplan::ArenaSet::create(
          {memplan::load_schema(argv[1]).value(), memplan::load_schema(argv[2]).value()},
          {.device = memplan::Device::host(), .features = example::kSupported})
          .value();
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> workers(8);
    for (std::jthread& worker : workers) {
      worker = std::jthread([&] {
        for (int request = 0; request < 1000; ++request) {
          const auto x = static_cast<float>(request % 10);
          const auto answer = serve(arenas, request % 2, std::vector<float>(1 + request % 256, x));
          if (!answer.ok() || *answer != (request % 2 == 0 ? x * x - 2 * x : x * x * x + x * x))
            ++wrong;
        }
      });
    }
  }
  const memplan::ArenaSetStats stats = arenas.stats();
  std::cout << stats.acquisitions << " requests, " << wrong << " wrong, " << stats.waits
            << " waited, one arena of " << stats.arena_bytes << " bytes\n";
  return wrong == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
