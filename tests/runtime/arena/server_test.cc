#include <memplan/arena_set.h>

#include <atomic>
#include <random>
#include <thread>

#include "tests/support/cuda/cuda_test.h"
#include "tests/support/plans.h"
#include "tests/support/status.h"
#include "tools/examples/executor.h"

namespace memplan::test {
namespace {

using Serving = fake::CudaTest;
constexpr DatumType kFloat = DatumType::kFloat32;

// The second model has a dynamic tensor.
std::vector<DeviceResolvedMemSchema> two_models() {
  std::vector plans = {chain_plan(3, 64), chain_plan(4, 256)};
  plans[1].profiles[0].tensors[4] = {};
  return plans;
}

void on_eight_threads(const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(8);
  for (int id = 0; id < 8; ++id) threads[id] = std::jthread(body, id);
}

TEST_F(Serving, EightThreadsGetRightAnswersFromThreeHostArenas) {
  const MemoryBudget budget(1 << 20);
  const ArenaSet set = must(
      ArenaSet::create(two_models(), {.arenas = 3, .device = Device::host(), .budget = budget}));
  must(example::execute(must(must(set.acquire()).pool(1)), {1}));
  const Bytes warm = budget.held_bytes();
  on_eight_threads([&](int id) {
    std::mt19937 random(id);
    for (int request = 0; request < 12'500; ++request) {
      const std::size_t model = random() % 2;
      const std::vector<float> input(1 + random() % (model == 0 ? 64 : 256),
                                     static_cast<float>(id * 20'000 + request));
      const DeviceTensor output = must(example::execute(
          must(must(set.acquire()).pool(model, {{"n", std::ssize(input)}})), input));
      if (request % 16 == 0) std::this_thread::yield();
      const float* values = output.data_as<float>();
      ASSERT_EQ(std::count(values, values + input.size(), model == 0 ? -input[0] : input[0]),
                input.size());
    }
  });
  const ArenaSetStats stats = set.stats();
  EXPECT_EQ(std::tuple(stats.acquisitions, stats.leased, stats.arena_bytes),
            std::tuple(100'001, 0, 2048));
  EXPECT_LE(stats.peak_leased, 3);
  EXPECT_GT(stats.fallback_allocations, 40'000);
  EXPECT_EQ(budget.held_bytes(), warm);
}

TEST_F(Serving, EightStreamsMakeNoDeviceAllocationAfterWarmUp) {
  const ArenaSet set = must(ArenaSet::create(two_models(), {.arenas = 3}));
  must(must(must(set.acquire()).pool(1)).tensor_for_node(3, kFloat, {1}));
  const std::int64_t mallocs = fake::calls("cudaMalloc");
  on_eight_threads([&](int id) {
    cudaStream_t stream = fake::create_stream();
    for (int request = 0; request < 12'500; ++request) {
      const DeviceTensor output =
          must(must(must(set.acquire(stream)).pool(request % 2))
                   .tensor_for_node(2 + request % 2, kFloat, {1 + request % 64}, stream));
      fake::queue_write(stream, output.data(), id, output.bytes());
      cudaStreamSynchronize(stream);
      ASSERT_EQ(fake::peek(output.data()), id);
    }
  });
  EXPECT_EQ(fake::calls("cudaMalloc"), mallocs);
}

TEST_F(Serving, FailedAllocationIsACleanErrorAndTheNextRequestSucceeds) {
  for (int k = 1; k <= 3; ++k) {
    fake::fail_call(k, cudaErrorMemoryAllocation, "cudaMalloc");
    EXPECT_TRUE(fails_with(ArenaSet::create(two_models(), {.arenas = 3}), "out of memory"));
    EXPECT_EQ(fake::live_bytes(), 0);
  }
  const ArenaSet set = must(ArenaSet::create(two_models()));
  const auto request = [&](std::int64_t floats) {
    return must(must(set.acquire()).pool(1)).tensor_for_node(3, kFloat, {floats});
  };
  for (std::int64_t floats = 1 << 16; floats < 1 << 20; floats *= 2) {
    fake::set_capacity(0);
    EXPECT_TRUE(fails_with(request(floats), "out of memory"));
    fake::set_capacity(INT64_MAX);
    must(request(floats));
  }
}

TEST_F(Serving, ArenaWaitsForItsStreamAndItsTensors) {
  const ArenaSet set = must(ArenaSet::create(two_models()));
  cudaStream_t stream = fake::create_stream();
  Lease lease = must(set.acquire());
  const absl::Span<std::byte> block = lease.block();
  DeviceTensor output = must(must(lease.pool(0)).tensor_for_node(2, kFloat, {64}));
  must(lease.release(stream));
  EXPECT_TRUE(fails_with(lease.pool(0), "released"));
  EXPECT_TRUE(fails_with(set.try_acquire(), "1 of 1 are leased or held"));
  fake::queue_write(stream, output.data(), 1, 4);
  output = {};
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      set.acquire_until(std::chrono::steady_clock::now() + std::chrono::milliseconds(2)).status()));
  const std::jthread device([&] { cudaStreamSynchronize(stream); });
  const Lease next = must(set.acquire());
  EXPECT_EQ(fake::peek(next.block().data()), 1);
  EXPECT_EQ(std::pair(next.block().data(), next.block().size()),
            std::pair(block.data(), std::size_t{2048}));
  EXPECT_EQ(set.stats().timeouts, 2);
}

TEST_F(Serving, ArenaComesBackEvenIfItsEventCannotBeRecorded) {
  const ArenaSet set = must(ArenaSet::create({}, {.min_block_bytes = 100}));
  fake::fail_call(1, cudaErrorUnknown, "cudaEventRecord");
  {
    const Lease lease = must(set.acquire());
    fake::queue_write(nullptr, lease.block().data(), 1, 100);
  }
  EXPECT_EQ(fake::peek(must(set.acquire()).block().data()), 1);
}

// An arena of 64 KiB. A request of n floats takes two slots of 4n bytes, each a multiple of 256.
std::vector<DeviceResolvedMemSchema> two_ranged_models() {
  return {resolvable_chain_plan(3, 8192), resolvable_chain_plan(4, 2048)};
}

TEST_F(Serving, OneArenaServesManySmallRequestsOrOneLargeOne) {
  const ArenaSet set = must(ArenaSet::create(two_ranged_models()));
  const auto now = std::chrono::steady_clock::time_point::min();
  std::vector<Lease> small;
  small.reserve(32);
  for (int i = 0; i < 32; ++i) {
    small.push_back(must(set.acquire_for(i % 2, {{"n", 256}}, nullptr, now)));
    ASSERT_EQ(small[i].block().data(), small[0].block().data() + i * 2048L);
  }
  EXPECT_TRUE(fails_with(set.acquire_for(0, {{"n", 1}}, nullptr, now), "32 leases hold 65536"));
  EXPECT_TRUE(fails_with(set.try_acquire(), "no arena is ready"));
  small.clear();
  cudaStreamSynchronize(nullptr);
  EXPECT_EQ(must(set.acquire_for(0, {{"n", 8192}}, nullptr, now)).block().size(), 65536);
  EXPECT_EQ(fake::calls("cudaMalloc"), 1);
  EXPECT_EQ(set.stats().peak_leased_bytes, 65536);
}

TEST_F(Serving, LeaseBySizeNeverLaysOutMoreThanItHas) {
  const ArenaSet set = must(ArenaSet::create(two_ranged_models()));
  const Lease lease = must(set.acquire_for(0, {{"n", 100}}));
  const DeviceMemoryPool pool = must(lease.pool(0, {{"n", 100}}));
  EXPECT_EQ(must(pool.tensor_for_node(1, kFloat, {100})).data(), lease.block().data() + 512);
  EXPECT_EQ(must(pool.tensor_for_name("t1", kFloat, {100})).data(), lease.block().data() + 512);
  EXPECT_EQ(must(pool.slot_for_output(1))->offset, 512);
  EXPECT_EQ(must(pool.resolved()->tensor(2)).shape, ShapeView({100}));
  EXPECT_TRUE(fails_with(pool.tensor_for_node(1, kFloat, {101}), "its slot has 400"));
  EXPECT_TRUE(fails_with(pool.for_dims({{"n", 100}}), "one request's sizes"));
  EXPECT_TRUE(fails_with(lease.pool(1, {{"n", 200}}), "needs 2048 bytes at n=200"));
  EXPECT_TRUE(fails_with(set.acquire_for(1, {{"n", 4096}}), "no profile contains n=4096"));
  EXPECT_TRUE(fails_with(must(ArenaSet::create(two_models())).acquire_for(0, {{"n", 1}}),
                         "plan the model again"));
}

TEST_F(Serving, PartOfAnArenaWaitsForItsStream) {
  const ArenaSet set = must(ArenaSet::create(two_ranged_models()));
  cudaStream_t stream = fake::create_stream();
  std::byte* busy = nullptr;
  {
    const Lease lease = must(set.acquire_for(0, {{"n", 64}}, stream));
    busy = lease.block().data();
    fake::queue_write(stream, busy, 1, 4);
  }
  EXPECT_NE(must(set.acquire_for(0, {{"n", 64}})).block().data(), busy);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(must(set.acquire_for(0, {{"n", 64}})).block().data(), busy);
}

TEST_F(Serving, SmallRequestsDoNotOvertakeALargeOne) {
  const ArenaSet set = must(ArenaSet::create(two_ranged_models(), {.device = Device::host()}));
  Lease first = must(set.acquire_for(0, {{"n", 64}}));
  std::jthread large([&] { must(set.acquire_for(0, {{"n", 8192}})); });
  while (set.stats().waits == 0) std::this_thread::yield();
  const auto now = std::chrono::steady_clock::time_point::min();
  EXPECT_TRUE(fails_with(set.acquire_for(0, {{"n", 64}}, nullptr, now), "1 requests are waiting"));
  must(first.release());
  large.join();
  must(set.acquire_for(0, {{"n", 64}}, nullptr, now));
}

TEST_F(Serving, EightThreadsOfMixedSizesGetRightAnswersFromOneHostArena) {
  const ArenaSet set = must(ArenaSet::create(two_ranged_models(), {.device = Device::host()}));
  on_eight_threads([&](int id) {
    std::mt19937 random(id);
    for (int request = 0; request < 2500; ++request) {
      const std::size_t model = random() % 2;
      const std::int64_t n = model == 0 && request % 50 == 0 ? 8192 : 1 + random() % 2048;
      const std::vector<float> input(n, static_cast<float>(id * 20'000 + request));
      const Lease lease = must(set.acquire_for(model, {{"n", n}}));
      const DeviceTensor output =
          must(example::execute(must(lease.pool(model, {{"n", n}})), input));
      if (request % 4 == 0) std::this_thread::yield();
      const float* values = output.data_as<float>();
      ASSERT_EQ(std::count(values, values + n, model == 0 ? -input[0] : input[0]), n);
    }
  });
  EXPECT_EQ(set.stats().acquisitions, 20'000);
  EXPECT_EQ(set.stats().leased_bytes, 0);
}

}  // namespace
}  // namespace memplan::test
