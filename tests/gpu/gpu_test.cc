// Needs a GPU and its driver, and nothing else: the kernel is PTX, which the driver compiles.

#include <atomic>
#include <thread>

#include <cuda_runtime_api.h>

#include <memplan/arena_set.h>
#include <memplan/typed_pools.h>

#include "tests/support/plans.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

// out[i] = 2 * in[i] + 1, one thread for each element.
constexpr const char* kPtx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry twice_plus_one(.param .u64 source, .param .u64 target) {
  .reg .b32 %r<4>;
  .reg .b64 %d<3>;
  .reg .f32 %f;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mad.lo.u32 %r3, %r0, %r1, %r2;
  mul.wide.u32 %d2, %r3, 4;
  ld.param.u64 %d0, [source];
  ld.param.u64 %d1, [target];
  add.u64 %d0, %d0, %d2;
  add.u64 %d1, %d1, %d2;
  ld.f32 %f, [%d0];
  fma.rn.f32 %f, %f, 0f40000000, 0f3F800000;
  st.f32 [%d1], %f;
  ret;
})";

constexpr std::int64_t kFloats = 1 << 18;
constexpr Bytes kBytes = kFloats * 4;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorName(error));
}

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (const auto device = Device::cuda(); !device.ok()) GTEST_SKIP() << device.status().message();
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, kPtx, nullptr, nullptr, 0, nullptr, nullptr, 0));
    check(cudaLibraryGetKernel(&kernel_, library, "twice_plus_one"));
    for (cudaStream_t* stream : {&first_, &second_})
      check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  }

  void TearDown() override {
    is_open_ = true;
    if (IsSkipped()) return;
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  }

  void launch(void* source, void* target, cudaStream_t stream) const {
    std::array<void*, 2> arguments = {static_cast<void*>(&source), static_cast<void*>(&target)};
    check(cudaLaunchKernel(kernel_, dim3(kFloats / 256), dim3(256), arguments.data(), 0, stream));
  }

  // From zeros, a chain of n nodes gives 2^n - 1.
  void* run_chain(const DeviceMemoryPool& pool, void* input, cudaStream_t stream) const {
    for (const NodeId node : pool.order()) {
      void* output = must(pool.tensor_for_node(node, DatumType::kFloat32, {kFloats})).data();
      launch(std::exchange(input, output), output, stream);
    }
    return input;
  }

  static bool holds_only(float value, const void* data, cudaStream_t stream) {
    std::vector<float> host(kFloats);
    check(cudaMemcpyAsync(host.data(), data, kBytes, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    return std::ranges::count(host, value) == kFloats;
  }

  // Stalls the stream until is_open_ is set.
  void stall(cudaStream_t stream) {
    const auto wait = [](void* flag) {
      for (int i = 0; i < 5000 && !*static_cast<std::atomic<bool>*>(flag); ++i)
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    };
    check(cudaLaunchHostFunc(stream, wait, &is_open_));
  }

  static cudaGraphExec_t finish_capture(cudaStream_t stream) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    check(cudaStreamEndCapture(stream, &graph));
    check(cudaGraphInstantiate(&instance, graph, 0));
    check(cudaGraphDestroy(graph));
    return instance;
  }

  cudaKernel_t kernel_ = nullptr;
  cudaStream_t first_ = nullptr;
  cudaStream_t second_ = nullptr;
  std::atomic<bool> is_open_ = false;
};

TEST_F(Gpu, KernelChainRunsThroughTheViewsAndReplaysAsAGraph) {
  const auto pool = must(DeviceMemoryPool::from_schema(chain_plan(10, kFloats)));
  const auto input = must(MemoryPool<float>(0).get_tensor({kFloats}, first_));
  EXPECT_TRUE(holds_only(1023, run_chain(pool, input.data(), first_), first_));
  check(cudaStreamBeginCapture(first_, cudaStreamCaptureModeGlobal));
  void* output = run_chain(pool, input.data(), first_);
  cudaGraphExec_t graph = finish_capture(first_);
  for (const float expected : {2047.0F, 4095.0F}) {
    launch(input.data(), input.data(), first_);
    check(cudaGraphLaunch(graph, first_));
    EXPECT_TRUE(holds_only(expected, output, first_));
  }
  check(cudaGraphExecDestroy(graph));
}

TEST_F(Gpu, OutOfMemoryLeavesNoErrorBehindAndHostMemoryIsNotAdopted) {
  GpuMemoryPool pool(Bytes{1} << 50);
  EXPECT_TRUE(absl::IsResourceExhausted(pool.allocate(Bytes{1} << 45).status()));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  must(pool.allocate(kBytes));
  alignas(256) std::array<std::byte, 512> host{};
  EXPECT_TRUE(
      fails_with(DeviceMemoryPool::from_schema(chain_plan(2, 1), {.adopt = absl::MakeSpan(host)}),
                 "does not belong"));
}

TEST_F(Gpu, BusyBlockGoesToAnotherStreamOnlyAfterItsWork) {
  GpuMemoryPool pool(8 * kBytes);
  GpuMemoryChunk chunk = must(pool.allocate(kBytes, first_));
  void* busy = chunk.data();
  stall(first_);
  must(pool.deallocate(chunk));
  EXPECT_EQ(must(pool.allocate(kBytes, first_)).data(), busy);
  const GpuMemoryChunk other = must(pool.allocate(kBytes, second_));
  EXPECT_NE(other.data(), busy);
  is_open_ = true;
  check(cudaStreamSynchronize(first_));
  EXPECT_EQ(must(pool.allocate(kBytes, second_)).data(), busy);
}

TEST_F(Gpu, PoolGrowsDuringCaptureAndTheGraphKeepsItsBlock) {
  auto pool = GlobalMemoryOptimizer().get_pool<float>();
  auto doomed = std::optional(must(DeviceMemoryPool::from_schema(chain_plan(2, kFloats))));
  check(cudaStreamBeginCapture(first_, cudaStreamCaptureModeGlobal));
  void* captured = nullptr;
  {
    const auto tensor = must(pool.allocate({kFloats}, first_));
    launch(captured = tensor.data(), tensor.data(), first_);
  }
  // Another thread's allocations, events and frees must not break the capture.
  std::jthread([&] {
    must(pool.allocate({2 * kFloats}, second_));
    pool.defragment();
    doomed.reset();
  }).join();
  cudaGraphExec_t graph = finish_capture(first_);
  const auto later = must(pool.allocate({kFloats}, first_));
  check(cudaGraphLaunch(graph, first_));
  EXPECT_TRUE(holds_only(1, captured, first_));
  EXPECT_TRUE(holds_only(0, later.data(), first_));
  EXPECT_EQ(pool.defragment().bytes_freed, 0);
  check(cudaGraphExecDestroy(graph));
  Bytes freed = 0;
  for (int i = 0; i < 5000 && (freed = pool.defragment().bytes_freed) == 0; ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(freed, kBytes);
}

TEST_F(Gpu, LeaseIsNotHandedOutWhileItsStreamIsBusy) {
  const ArenaSet set = must(ArenaSet::create({chain_plan(2, kFloats)}));
  Lease lease = must(set.acquire(first_));
  stall(first_);
  must(lease.release());
  EXPECT_FALSE(set.try_acquire(second_).ok());
  is_open_ = true;
  must(set.acquire(second_));
}

// Releasing on a stream whose capture has failed leaves no way to record an event.
TEST_F(Gpu, ArenaWhoseWorkCannotBeMarkedWaitsForTheDevice) {
  const ArenaSet set = must(ArenaSet::create({chain_plan(2, kFloats)}));
  cudaStream_t broken = nullptr;
  check(cudaStreamCreateWithFlags(&broken, cudaStreamNonBlocking));
  Lease lease = must(set.acquire(first_));
  void* data = lease.block().data();
  check(cudaMemsetAsync(data, 0, kBytes, first_));
  launch(data, data, first_);
  check(cudaStreamBeginCapture(broken, cudaStreamCaptureModeRelaxed));
  EXPECT_NE(cudaStreamQuery(broken), cudaSuccess);
  must(lease.release(broken));
  cudaGraph_t none = nullptr;
  EXPECT_NE(cudaStreamEndCapture(broken, &none), cudaSuccess);
  cudaGetLastError();
  stall(first_);
  launch(data, data, first_);

  std::jthread waiter([&] {
    must(set.acquire(broken));
    EXPECT_TRUE(is_open_);
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  is_open_ = true;
  waiter.join();
  EXPECT_TRUE(holds_only(3, data, broken));
}

TEST_F(Gpu, EightStreamsShareThreeArenas) {
  const ArenaSet set =
      must(ArenaSet::create({chain_plan(5, kFloats), chain_plan(8, kFloats)}, {.arenas = 3}));
  MemoryPool<float> tensors(8);
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int request = 0; request < 200; ++request) {
        const auto tensor = must(tensors.get_tensor({kFloats}, cudaStreamPerThread));
        Lease lease = must(set.acquire(cudaStreamPerThread));
        launch(run_chain(must(lease.pool(request % 2)), tensor.data(), cudaStreamPerThread),
               tensor.data(), cudaStreamPerThread);
        must(lease.release());
        ASSERT_TRUE(holds_only(request % 2 == 0 ? 63 : 511, tensor.data(), cudaStreamPerThread));
      }
    });
  }
}

TEST_F(Gpu, CheckedModeCatchesAKernelThatOverruns) {
  const auto pool = must(DeviceMemoryPool::from_schema(chain_plan(2, kFloats), {.checked = true}));
  const auto input = must(MemoryPool<float>(0).get_tensor({kFloats}, first_));
  must(pool.begin_step(0, first_));
  launch(input.data(), must(pool.address_for_node(0, DatumType::kFloat32, {kFloats - 1})), first_);
  EXPECT_TRUE(fails_with(pool.begin_step(1, first_), "past the end of \"t0\""));
}

std::optional<GpuMemoryPool> global_pool;
GpuMemoryChunk global_chunk;

// The test is that the process then exits cleanly.
TEST_F(Gpu, GlobalPoolSurvivesProcessExit) {
  global_chunk = must(global_pool.emplace(kBytes).allocate(100));
  EXPECT_NE(global_chunk.data(), nullptr);
}

}  // namespace
}  // namespace memplan::test
