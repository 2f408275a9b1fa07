// The pools and leases under many threads and many tensors, on the host device.
// usage: contention_bench PLAN

#include <atomic>
#include <iostream>

#include <memplan/arena_set.h>
#include <memplan/typed_pools.h>

#include "tools/bench/timing.h"

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Load {
  double per_second = 0;
  double longest_seconds = 0;
};

Load repeat_on_threads(int count, const std::function<void()>& request) {
  std::atomic<std::int64_t> served = 0;
  std::vector<Seconds> longest(count);
  const Clock::time_point start = Clock::now();
  {
    std::vector<std::jthread> threads(count);
    for (int i = 0; i < count; ++i) {
      threads[i] = std::jthread([&, i] {
        for (auto before = Clock::now(); before < start + std::chrono::seconds(2); ++served) {
          request();
          const Clock::time_point after = Clock::now();
          longest[i] = std::max<Seconds>(longest[i], after - std::exchange(before, after));
        }
      });
    }
  }
  return {static_cast<double>(served) / Seconds(Clock::now() - start).count(),
          std::ranges::max(longest).count()};
}

// Two arenas, each held for a request that waits 200 microseconds for its device.
double leases_per_second(const memplan::DeviceResolvedMemSchema& plan, int threads) {
  const auto set =
      memplan::ArenaSet::create({plan}, {.arenas = 2, .device = memplan::Device::host()}).value();
  const auto request = [&] {
    const memplan::Lease lease = set.acquire().value();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  };
  return repeat_on_threads(threads, request).per_second;
}

double longest_allocation_seconds(int threads) {
  memplan::GpuMemoryPool pool(1 << 30, {.device = memplan::Device::host()});
  const auto request = [&] { memplan::bench::keep(pool.allocate(4096).value().data()); };
  return repeat_on_threads(threads, request).longest_seconds;
}

double unpooled_seconds(int tensors) {
  auto optimizer = memplan::GlobalMemoryOptimizer::with_config(
      {.device = memplan::Device::host(), .enable_pooling = false});
  auto pool = optimizer.get_pool<float>();
  const Clock::time_point start = Clock::now();
  std::vector<memplan::PoolTensor<float>> held(tensors);
  for (auto& tensor : held) tensor = pool.allocate({16}).value();
  held.clear();
  return Seconds(Clock::now() - start).count();
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  const auto plan = memplan::load_schema(argv[1]).value();
  const double few = leases_per_second(plan, 4);
  const double many = leases_per_second(plan, 256);
  std::cout << "Leases a second: " << few << " with 4 threads, " << many << " with 256 ("
            << many / few
            << "x)\nLongest allocation among 64 threads: " << longest_allocation_seconds(64)
            << " s\n60,000 tensors with pooling off: " << unpooled_seconds(60'000) << " s\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
