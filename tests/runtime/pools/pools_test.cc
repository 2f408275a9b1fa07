#include <memplan/device_memory_pool.h>
#include <memplan/typed_pools.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "tests/support/cuda/cuda_test.h"
#include "tests/support/plans.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

using Pools = fake::CudaTest;
PoolOptions on_host() { return {.device = Device::host()}; }

// What a pool's statistics should be, from the outside.
struct Ledger {
  std::map<char*, GpuMemoryChunk> live;
  PoolStatistics expected;
  double requested = 0;

  void add(GpuMemoryChunk chunk, bool was_miss) {
    auto* start = static_cast<char*>(chunk.data());
    const auto next = live.lower_bound(start);
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(start) % 256, 0);
    ASSERT_TRUE(next == live.end() || start + std::max<Bytes>(chunk.size(), 1) <= next->first);
    ASSERT_TRUE(next == live.begin() ||
                std::prev(next)->first + std::prev(next)->second.size() <= start);
    ++expected.total_allocations;
    ++(was_miss ? expected.cache_misses : expected.cache_hits);
    expected.peak_bytes = std::max(expected.peak_bytes, expected.current_bytes += chunk.size());
    requested += static_cast<double>(chunk.size());
    live[start] = std::move(chunk);
  }

  void check(const PoolStatistics& actual) const {
    const auto counts = [](const PoolStatistics& s) {
      return std::tuple(s.total_allocations, s.total_deallocations, s.current_bytes, s.peak_bytes,
                        s.cache_hits, s.cache_misses);
    };
    ASSERT_EQ(counts(actual), counts(expected));
    ASSERT_EQ(actual.active_allocations, std::ssize(live));
    ASSERT_EQ(actual.held_bytes, fake::live_bytes());
    Bytes padded = 0;
    for (const auto& [start, chunk] : live)
      padded += (std::max<Bytes>(chunk.size(), 1) + 255) / 256 * 256;
    ASSERT_EQ(actual.cached_bytes, actual.held_bytes - padded);
    ASSERT_DOUBLE_EQ(actual.mean_allocation_bytes,
                     requested / static_cast<double>(std::max(expected.total_allocations, 1L)));
  }
};

TEST_F(Pools, RandomSequencesMatchALedger) {
  for (int seed = 0; seed < 8; ++seed) {
    std::mt19937 random(seed);
    GpuMemoryPool pool(2 * fake::kMiB);
    const std::array streams = {fake::create_stream(), fake::create_stream()};
    Ledger ledger;
    for (int i = 0; i < 1500 && !HasFatalFailure(); ++i) {
      if (ledger.live.empty() || random() % 100 < 55) {
        const std::int64_t mallocs = fake::calls("cudaMalloc");
        cudaStream_t stream = streams[random() % 2];
        auto chunk = pool.allocate(static_cast<Bytes>(random() % (1 << random() % 19)), stream);
        ASSERT_TRUE(chunk.ok() || absl::IsResourceExhausted(chunk.status()));
        if (chunk.ok()) fake::queue_write(stream, chunk->data(), 1, chunk->size());
        if (chunk.ok()) ledger.add(*std::move(chunk), fake::calls("cudaMalloc") > mallocs);
      } else {
        const auto victim =
            std::next(ledger.live.begin(), static_cast<int>(random() % ledger.live.size()));
        ++ledger.expected.total_deallocations;
        ledger.expected.current_bytes -= victim->second.size();
        if (random() % 2 == 0) must(pool.deallocate(victim->second));
        ledger.live.erase(victim);
      }
      ledger.check(pool.get_statistics());
      ASSERT_LE(fake::live_bytes(), 2 * fake::kMiB);
    }
  }
}

TEST_F(Pools, FreeNeighboursMergeAndRatiosAreTrue) {
  GpuMemoryPool pool(4 * fake::kMiB, on_host());
  must(pool.allocate(4 * fake::kMiB));
  std::vector<GpuMemoryChunk> chunks(4);
  for (GpuMemoryChunk& chunk : chunks) chunk = must(pool.allocate(fake::kMiB));
  chunks[0] = {};
  chunks[2] = {};
  EXPECT_DOUBLE_EQ(pool.get_statistics().fragmentation_ratio, 0.5);
  EXPECT_DOUBLE_EQ(pool.get_memory_usage_percentage(), 50);
  EXPECT_DOUBLE_EQ(pool.get_cache_efficiency(), 0.8);
  EXPECT_TRUE(fails_with(pool.allocate(2 * fake::kMiB),
                         "2097152 bytes asked, 2097152 in use, 2097152 cached, limit 4194304"));
  chunks[1] = {};
  EXPECT_DOUBLE_EQ(pool.get_statistics().fragmentation_ratio, 0);
  must(pool.allocate(3 * fake::kMiB));
}

TEST_F(Pools, MisuseIsAnErrorThatCorruptsNothing) {
  GpuMemoryPool pool(fake::kMiB);
  GpuMemoryPool other(fake::kMiB);
  GpuMemoryChunk chunk = must(pool.allocate(100));
  EXPECT_TRUE(fails_with(other.deallocate(chunk), "another pool"));
  must(pool.deallocate(chunk));
  EXPECT_TRUE(fails_with(pool.deallocate(chunk), "double free"));
  EXPECT_TRUE(fails_with(pool.allocate(-1), "cannot allocate -1"));
  EXPECT_TRUE(fails_with(pool.allocate(INT64_MAX), "cannot allocate"));
  EXPECT_EQ(pool.get_statistics().total_deallocations, 1);
  EXPECT_TRUE(fails_with(MemoryPool<float>(1).get_tensor({1LL << 40, 1LL << 40}), "overflows"));
  EXPECT_TRUE(fails_with(GpuMemoryPool(fake::kMiB, {.alignment = 3}).allocate(1), "power of two"));
  fake::set_device_count(0);
  EXPECT_TRUE(fails_with(GpuMemoryPool(fake::kMiB).allocate(1), "no usable CUDA device"));
}

TEST_F(Pools, ReleasedNameKeepsMemoryThatACallerHolds) {
  GPUMemoryPool pool(Device::host());
  const DeviceTensor held = must(pool.allocate("a", {2, 3}, DatumType::kFloat16));
  must(pool.allocate("b", {9}, DatumType::kInt4));
  EXPECT_TRUE(fails_with(pool.allocate("a", {1}, DatumType::kBool), "already has"));
  EXPECT_EQ(pool.stats().bytes_by_name, (std::map<std::string, Bytes>{{"a", 12}, {"b", 5}}));
  EXPECT_EQ(must(pool.get("a")).data(), held.data());
  must(pool.release("a"));
  EXPECT_TRUE(fails_with(pool.release("a"), "no tensor named \"a\""));
  EXPECT_EQ(std::pair(pool.stats().total_bytes, pool.stats().tensor_count), std::pair(5L, 1L));
  EXPECT_NE(must(pool.allocate("a", {2, 3}, DatumType::kFloat16)).data(), held.data());
  EXPECT_EQ(must(pool.device()), Device::host());
}

TEST_F(Pools, TypedPoolZeroesOnReuseAndKeepsAtMostItsSize) {
  MemoryPool<float> pool(2, on_host());
  std::vector<PoolTensor<float>> tensors(3);
  for (PoolTensor<float>& tensor : tensors)
    std::fill_n((tensor = must(pool.get_tensor({4, 8}))).data(), 32, 7.0F);
  const float* last = tensors[2].data();
  for (PoolTensor<float>& tensor : tensors) must(pool.return_tensor(tensor));
  const auto stats = [&] {
    return std::tuple(pool.get_stats().available, pool.get_stats().in_use,
                      pool.get_stats().max_size);
  };
  EXPECT_EQ(stats(), std::tuple(2, 0, 2));
  const PoolTensor<float> zeroed = must(pool.get_tensor({32}));
  EXPECT_EQ(zeroed.data(), last);
  EXPECT_EQ(std::count(zeroed.data(), zeroed.data() + zeroed.size(), 0.0F), 32);
  EXPECT_EQ(must(pool.get_uninitialized_tensor({32})).data()[0], 7.0F);
  pool.clear();
  EXPECT_EQ(stats(), std::tuple(0, 1, 2));
  zeroed.data()[31] = 1;
}

TEST_F(Pools, DefragmentationReportsTheBytesGivenBack) {
  GlobalMemoryOptimizer optimizer;
  const auto kept = must(optimizer.get_pool<Float16>().allocate({fake::kMiB}));
  must(optimizer.get_pool<std::int64_t>().allocate({fake::kMiB}));
  must(optimizer.get_pool<std::int64_t>().allocate({fake::kMiB}));
  const AggregateStats stats = optimizer.get_aggregate_stats();
  EXPECT_EQ(
      std::tuple(stats.pool_count, stats.total_allocations, stats.current_bytes, stats.held_bytes),
      std::tuple(2, 3, 2 * fake::kMiB, 10 * fake::kMiB));
  EXPECT_DOUBLE_EQ(stats.hit_rate, 1.0 / 3);
  const auto reports = optimizer.global_defragmentation();
  ASSERT_EQ(reports.size(), 2);
  EXPECT_EQ(std::tuple(reports[0].dtype, reports[0].bytes_freed, reports[1].bytes_freed),
            std::tuple(DatumType::kInt64, 8 * fake::kMiB, 0));
  EXPECT_EQ(fake::live_bytes(), 2 * fake::kMiB);
}

TEST_F(Pools, EachConfigOptionDoesSomething) {
  const auto pool_with = [](MemoryConfig config) {
    config.device = Device::host();
    return GlobalMemoryOptimizer::with_config(config).get_pool<std::uint8_t>();
  };
  const auto held_after_use = [](AdvancedMemoryPool<std::uint8_t> pool) {
    must(pool.allocate({fake::kMiB}));
    return pool.get_stats().held_bytes;
  };
  EXPECT_EQ(held_after_use(pool_with({})), fake::kMiB);
  EXPECT_EQ(held_after_use(pool_with({.enable_pooling = false})), 0);
  EXPECT_EQ(held_after_use(
                pool_with({.max_pool_bytes = 4 * fake::kMiB, .memory_pressure_threshold = 0.5})),
            fake::kMiB);
  EXPECT_EQ(held_after_use(
                pool_with({.max_pool_bytes = 4 * fake::kMiB, .memory_pressure_threshold = 0.2})),
            0);
  EXPECT_TRUE(fails_with(pool_with({.max_pool_bytes = 1000}).allocate({1001}), "limit 1000"));
  EXPECT_TRUE(fails_with(pool_with({.memory_pressure_threshold = 0.5}).allocate({1}),
                         "needs max_pool_bytes"));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(
                must(pool_with({.alignment = 1 << 16}).allocate({1})).data()) %
                (1 << 16),
            0);
  for (const int cached : {0, 1}) {
    auto pool = pool_with({.max_cached_per_size = cached});
    const void* freed = must(pool.allocate({1000})).data();
    EXPECT_EQ(must(pool.allocate({100})).data() == freed, cached == 0);
  }
}

TEST_F(Pools, OneBudgetCoversArenasAndPoolsAndReleasesIdleCacheFirst) {
  const MemoryBudget budget(3 * fake::kMiB);
  GpuMemoryPool idle(8 * fake::kMiB, {.budget = budget});
  fake::queue_write(nullptr, must(idle.allocate(2 * fake::kMiB)).data(), 1, 1);
  {
    const auto arena =
        must(DeviceMemoryPool::from_schema(chain_plan(2, fake::kMiB / 4), {.budget = budget}));
    EXPECT_EQ(budget.held_bytes(), 2 * fake::kMiB);
    EXPECT_TRUE(fails_with(idle.allocate(2 * fake::kMiB),
                           "2097152 bytes asked, 2097152 in use, 0 cached, limit 3145728"));
    must(idle.allocate(fake::kMiB));
  }
  must(idle.allocate(3 * fake::kMiB));
}

TEST_F(Pools, TinyBlockDoesNotPinAHugeSegment) {
  for (const bool is_taken_first : {false, true}) {
    const PoolOptions options{.device = Device::host(), .budget = MemoryBudget(64 * fake::kMiB)};
    GpuMemoryPool pool(64 * fake::kMiB, options);
    GpuMemoryPool other(64 * fake::kMiB, options);
    must(pool.allocate(60 * fake::kMiB));
    std::optional<GpuMemoryChunk> large;
    if (is_taken_first) large = must(pool.allocate(50 * fake::kMiB));
    const GpuMemoryChunk tiny = must(pool.allocate(8));
    large.reset();
    must(other.allocate(8 * fake::kMiB));
  }
}

TEST_F(Pools, SmallBlockBorrowsFromALargeSegmentRatherThanFail) {
  GpuMemoryPool pool(fake::kMiB, on_host());
  must(pool.allocate(fake::kMiB));
  const GpuMemoryChunk half = must(pool.allocate(fake::kMiB / 2));
  EXPECT_EQ(must(pool.allocate(8)).data(), static_cast<char*>(half.data()) + fake::kMiB / 2);
}

TEST_F(Pools, ManyThreadsNeverShareBytesOrPassTheBudget) {
  const MemoryBudget budget(fake::kMiB);
  const PoolOptions options{.device = Device::host(), .budget = budget};
  GpuMemoryPool chunks(fake::kMiB, options);
  MemoryPool<std::uint8_t> typed(4, options);
  std::vector<std::jthread> threads(8);
  for (int id = 0; id < 8; ++id) {
    threads[id] = std::jthread([&, id] {
      std::mt19937 random(id);
      for (int i = 0; i < 3000; ++i) {
        const auto size = static_cast<Bytes>(1 + random() % (i % 50 == 0 ? 400'000 : 4000));
        const auto chunk = chunks.allocate(size);
        const auto tensor = typed.get_uninitialized_tensor({size});
        ASSERT_LE(budget.held_bytes(), fake::kMiB);
        if (!chunk.ok() || !tensor.ok()) continue;
        std::memset(chunk->data(), id, size);
        std::memset(tensor->data(), id, size);
        std::this_thread::yield();
        ASSERT_EQ(std::memcmp(chunk->data(), tensor->data(), size), 0);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(chunks.get_statistics().active_allocations + typed.get_stats().in_use, 0);
}

}  // namespace
}  // namespace memplan::test
