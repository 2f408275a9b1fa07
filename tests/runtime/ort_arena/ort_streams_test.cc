// The adapter on the stand-in for CUDA, called in the order in which ONNX Runtime's CUDA provider
// calls an allocator: outputs with AllocOnStream on a stream of the provider's own, scratch with
// that or with Alloc, and Free as soon as the last use is queued.

#include <memplan/onnxruntime.h>

#include <onnxruntime_c_api.h>

#include "tests/support/cuda/cuda_test.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

constexpr std::size_t kBytes = 1024;

class OrtStreams : public fake::CudaTest {
 protected:
  // With an OrtSyncStream that is its own handle.
  static const OrtApi& api() {
    static const OrtApi patched = [] {
      OrtApi own = *OrtGetApiBase()->GetApi(ORT_API_VERSION);
      own.SyncStream_GetHandle = [](OrtSyncStream* stream) noexcept -> void* { return stream; };
      return own;
    }();
    return patched;
  }

  // A node that writes `value` to its output and its scratch. Returns both addresses.
  static std::array<void*, 2> run_node(const OrtArena& arena, cudaStream_t stream,
                                       std::uint8_t value) {
    OrtAllocator* allocator = arena.allocator();
    const std::array blocks = {
        allocator->AllocOnStream(allocator, kBytes, reinterpret_cast<OrtSyncStream*>(stream)),
        allocator->Alloc(allocator, kBytes)};
    for (void* block : blocks) fake::queue_write(stream, block, value, kBytes);
    for (void* block : blocks) allocator->Free(allocator, block);
    return blocks;
  }

  static bool overlap(std::array<void*, 2> a, std::array<void*, 2> b) {
    return std::ranges::find_first_of(a, b) != a.end();
  }

  cudaStream_t first_ = fake::create_stream();
  cudaStream_t second_ = fake::create_stream();
};

TEST_F(OrtStreams, RunsOnOtherStreamsGetNoBlockWithWorkQueued) {
  const OrtArena arena = must(OrtArena::create(api(), {.arenas = 2}));
  // In the pool while they warm up and are recorded, then in the arenas.
  for (int round = 0; round < 3; ++round) {
    const auto run_on = [&](const char* key, cudaStream_t stream) {
      const OrtArena::Run run = must(arena.begin_run(key));
      return run_node(arena, stream, 1);
    };
    const auto busy = run_on("a", first_);
    const auto other = run_on("b", second_);
    // Recording waits for the stream, after which the block is free.
    EXPECT_TRUE(!overlap(busy, other) || round == 1) << round;
    cudaDeviceSynchronize();
  }
  EXPECT_EQ(arena.stats().replayed_runs, 2);
}

TEST_F(OrtStreams, SecondStreamOfOneRunIsKeptOutOfTheArena) {
  const OrtArena arena = must(OrtArena::create(api()));
  for (int round = 0; round < 3; ++round) {
    const OrtArena::Run run = must(arena.begin_run("k"));
    const auto busy = run_node(arena, first_, 1);
    EXPECT_FALSE(overlap(busy, run_node(arena, second_, 2)));
    cudaDeviceSynchronize();
  }
  EXPECT_EQ(arena.stats().unexpected_allocations, 2);
}

// With enable_cuda_graph, the first Run goes through the model and then captures it, and later ones
// only launch the graph.
TEST_F(OrtStreams, CapturedGraphKeepsItsMemoryWithOrWithoutARecording) {
  for (const int earlier_runs : {0, 2}) {
    const OrtArena arena = must(OrtArena::create(api()));
    for (int i = 0; i < earlier_runs; ++i) {
      const OrtArena::Run run = must(arena.begin_run("k"));
      run_node(arena, first_, 1);
    }
    std::optional<OrtArena::Run> run(must(arena.begin_run("k")));
    run_node(arena, first_, 1);
    cudaStreamSynchronize(first_);
    fake::begin_capture(first_);
    const auto captured = run_node(arena, first_, 2);
    cudaGraph_t graph = fake::end_capture(first_);
    ASSERT_NE(graph, nullptr);
    for (int i = 0; i < 4; ++i) {
      run.reset();
      run.emplace(must(arena.begin_run("k")));
      fake::launch(graph);
      EXPECT_FALSE(overlap(captured, run_node(arena, second_, 3)));
      cudaDeviceSynchronize();
    }
    run.reset();
    EXPECT_EQ(fake::peek(captured[0]), 2);
    EXPECT_EQ(arena.stats().runs_without_arena, 0);
    fake::destroy(graph);
  }
}

}  // namespace
}  // namespace memplan::test
