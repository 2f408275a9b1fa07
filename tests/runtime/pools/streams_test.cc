#include <memplan/typed_pools.h>

#include <cstdlib>

#include "tests/support/cuda/cuda_test.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

class Streams : public fake::CudaTest {
 protected:
  // Frees a block with a write still queued on it.
  static void* free_while_busy(GpuMemoryPool& pool, cudaStream_t stream) {
    const GpuMemoryChunk chunk = must(pool.allocate(fake::kMiB, stream));
    fake::queue_write(stream, chunk.data(), 1, fake::kMiB);
    return chunk.data();
  }

  cudaStream_t first_ = fake::create_stream();
  cudaStream_t second_ = fake::create_stream();
};

TEST_F(Streams, FreedBlockGoesToItsOwnStreamAtOnceAndToOthersAfterItsWork) {
  GpuMemoryPool pool(8 * fake::kMiB);
  void* busy = free_while_busy(pool, first_);
  EXPECT_EQ(must(pool.allocate(fake::kMiB, first_)).data(), busy);
  const GpuMemoryChunk other = must(pool.allocate(fake::kMiB, second_));
  EXPECT_NE(other.data(), busy);
  cudaStreamSynchronize(first_);
  EXPECT_EQ(must(pool.allocate(fake::kMiB, second_)).data(), busy);
}

TEST_F(Streams, FullPoolWaitsForTheOtherStreamInsteadOfFailing) {
  GpuMemoryPool pool(fake::kMiB);
  free_while_busy(pool, first_);
  EXPECT_EQ(fake::peek(must(pool.allocate(fake::kMiB, second_)).data()), 1);
}

TEST_F(Streams, ReusedStreamHandleIsAnotherStream) {
  GpuMemoryPool pool(8 * fake::kMiB);
  void* busy = free_while_busy(pool, first_);
  GpuMemoryChunk outliving = must(pool.allocate(2 * fake::kMiB, first_));
  void* also_busy = outliving.data();
  fake::queue_write(first_, also_busy, 1, 1);
  fake::recreate_stream(first_);
  outliving = {};
  EXPECT_NE(must(pool.allocate(fake::kMiB, first_)).data(), busy);
  EXPECT_NE(must(pool.allocate(2 * fake::kMiB, first_)).data(), also_busy);
}

TEST_F(Streams, IdleTypedTensorWaitsForItsStreamToo) {
  MemoryPool<float> pool(4);
  void* busy = must(pool.get_tensor({100}, first_)).data();
  const auto other = must(pool.get_tensor({100}, second_));
  EXPECT_NE(other.data(), busy);
  EXPECT_EQ(must(pool.get_tensor({100}, first_)).data(), busy);
}

TEST_F(Streams, ReleaseOnAnotherStreamCoversBothWhileACopyLives) {
  NamedTensorPool pool;
  DeviceTensor copy = must(pool.allocate("a", {fake::kMiB}, DatumType::kUint8, first_));
  void* busy = copy.data();
  fake::queue_write(second_, busy, 1, 1);
  must(pool.release("a", second_));
  copy = {};
  EXPECT_NE(must(pool.allocate("b", {fake::kMiB}, DatumType::kUint8, first_)).data(), busy);
}

TEST_F(Streams, CaptureMayGrowThePoolAndKeepsItsBlocksUntilTheGraphDies) {
  GpuMemoryPool pool(3 * fake::kMiB);
  GpuMemoryChunk earlier = must(pool.allocate(fake::kMiB, first_));
  fake::begin_capture(first_);
  void* captured = free_while_busy(pool, first_);
  fake::queue_write(first_, earlier.data(), 1, 1);
  must(earlier.hold_until_done(first_));
  EXPECT_TRUE(fails_with(pool.allocate(2 * fake::kMiB, first_), "out of memory"));
  must(pool.allocate(100, second_));
  cudaGraph_t graph = fake::end_capture(first_);
  ASSERT_NE(graph, nullptr);
  earlier = {};

  const GpuMemoryChunk later = must(pool.allocate(fake::kMiB, first_));
  EXPECT_NE(later.data(), captured);
  EXPECT_FALSE(pool.allocate(fake::kMiB, first_).ok());
  fake::launch(graph);
  EXPECT_NE(fake::peek(later.data()), 1);
  fake::destroy(graph);
  must(pool.allocate(2 * fake::kMiB, first_));
}

TEST_F(Streams, BlockWhoseStreamIsGoneIsReclaimedAfterAWaitForTheDevice) {
  GpuMemoryPool pool(fake::kMiB);
  GpuMemoryChunk chunk = must(pool.allocate(fake::kMiB, first_));
  fake::queue_write(first_, chunk.data(), 1, fake::kMiB);
  fake::recreate_stream(first_);
  must(pool.deallocate(chunk));
  EXPECT_EQ(fake::peek(must(pool.allocate(fake::kMiB, first_)).data()), 1);
}

TEST_F(Streams, GraphOutlivesItsPool) {
  cudaGraph_t graph = nullptr;
  {
    MemoryPool<float> pool(1);
    fake::begin_capture(first_);
    must(pool.get_tensor({100}, first_));
    graph = fake::end_capture(first_);
  }
  EXPECT_GT(fake::live_bytes(), 0);
  fake::launch(graph);
  fake::destroy(graph);
}

TEST_F(Streams, FailureOfAnyOneCallIsCleanAndTheNextRequestWorks) {
  const auto workload = [&](AdvancedMemoryPool<float>& pool) {
    int failures = 0;
    for (int i = 1; i <= 6; ++i)
      failures += pool.allocate({i * 20'000L}, i % 2 == 0 ? first_ : second_).ok() ? 0 : 1;
    return failures;
  };
  for (std::int64_t k = 1, total = 1; k <= total; ++k) {
    auto pool =
        GlobalMemoryOptimizer::with_config({.max_pool_bytes = fake::kMiB}).get_pool<float>();
    const std::int64_t before = fake::calls();
    fake::fail_call(k, cudaErrorMemoryAllocation);
    ASSERT_LE(workload(pool), 1) << k;
    total = std::max(total, fake::calls() - before);
    fake::fail_call(0, cudaSuccess);
    ASSERT_EQ(cudaGetLastError(), cudaSuccess) << k;
    ASSERT_EQ(workload(pool), 0) << k;
    ASSERT_EQ(pool.get_stats().active_allocations, 0) << k;
  }
}

TEST_F(Streams, GlobalPoolMakesNoCallOnceCudaHasShutDown) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_global_pool = [] {
    static std::optional<GpuMemoryPool> pool;
    static GpuMemoryChunk chunk;
    std::atexit(fake::shut_down);  // As CUDA does when it starts, after globals are constructed.
    chunk = must(pool.emplace(fake::kMiB).allocate(100));
    std::exit(0);
  };
  EXPECT_EXIT(exit_with_global_pool(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace memplan::test
