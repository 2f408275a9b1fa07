#include <memplan/device_memory_pool.h>
#include <memplan/dlpack.h>

#include <thread>

#include "tests/support/cuda/cuda_test.h"
#include "tests/support/plans.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

using Arena = fake::CudaTest;
constexpr DatumType kFloat = DatumType::kFloat32;

DeviceMemoryPool pool_of(const DeviceResolvedMemSchema& schema, const ArenaOptions& options = {}) {
  return must(DeviceMemoryPool::from_schema(schema, options));
}

TEST_F(Arena, OneMallocServesLookupsFromManyThreadsWithoutCudaCalls) {
  const DeviceMemoryPool pool = pool_of(chain_plan(4, 100));
  EXPECT_EQ(fake::calls("cudaMalloc"), 1);
  EXPECT_EQ(fake::live_bytes(), 1024);
  const std::int64_t calls = fake::calls();
  auto* base = must(pool.tensor_for_node(0, kFloat, {100})).data_as<char>();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 2000; ++i)
        ASSERT_EQ(must(pool.tensor_for_node(i % 4, kFloat, {10, 10})).data(), base + i % 2 * 512L);
    });
  }
  threads.clear();
  EXPECT_EQ(must(pool.tensor_for_name("t1", kFloat, {3})).data(), base + 512);
  EXPECT_EQ(must(pool.address_for_node(3, kFloat, {100})), base + 512);
  EXPECT_EQ(must(pool.scalar_opaque_tensor_for_node(1, OpaqueFact(400))).data(), base + 512);
  EXPECT_EQ(fake::calls(), calls);
}

TEST_F(Arena, BadRequestsAreErrorsWithTheNumbers) {
  const DeviceMemoryPool pool = pool_of(chain_plan(2, 100));
  EXPECT_TRUE(
      fails_with(pool.tensor_for_node(0, kFloat, {101}), "404 bytes asked, but its slot has 400"));
  EXPECT_TRUE(fails_with(pool.address_for_node(0, DatumType::kFloat64, {100}), "800 bytes asked"));
  EXPECT_TRUE(
      fails_with(pool.scalar_opaque_tensor_for_node(0, OpaqueFact(401)), "401 bytes asked"));
  EXPECT_TRUE(fails_with(pool.tensor_for_node(0, kFloat, {-1, -1}), "negative"));
  EXPECT_TRUE(fails_with(pool.address_for_node(0, kFloat, {1LL << 62}), "overflows"));
  EXPECT_TRUE(fails_with(pool.tensor_for_node(2, kFloat, {1}), "no node 2: the plan has 2"));
  EXPECT_TRUE(fails_with(pool.address_for_node(-1, kFloat, {1}), "no node -1"));
  EXPECT_TRUE(fails_with(pool.tensor_for_node(0, 1, kFloat, {1}), "no output 1"));
  EXPECT_TRUE(fails_with(pool.tensor_for_name("x", kFloat, {1}), "the caller provides"));
}

TEST_F(Arena, TensorsAndDlpackExportsKeepTheArenaAlive) {
  DLManagedTensorVersioned* exported = must(to_dlpack(
      must(pool_of(chain_plan(2, 100), {.device = cuda(1)}).tensor_for_node(0, kFloat, {5, 20}))));
  const DLTensor& tensor = exported->dl_tensor;
  EXPECT_EQ(fake::device_of(tensor.data), 1);
  EXPECT_EQ(std::tuple(tensor.device.device_type, tensor.device.device_id, tensor.dtype.code,
                       tensor.dtype.bits),
            std::tuple(kDLCUDA, 1, kDLFloat, 32));
  EXPECT_EQ(std::tuple(tensor.ndim, tensor.shape[0], tensor.strides[0], tensor.strides[1]),
            std::tuple(2, 5, 20, 1));
  exported->deleter(exported);
  EXPECT_EQ(must(Device::cuda()).ordinal(), 0) << "the current device is restored";

  exported = must(to_dlpack(must(pool_of(chain_plan(2, 100)).tensor_for_node(0, kFloat, {0}))));
  EXPECT_EQ(exported->dl_tensor.data, nullptr);
  exported->deleter(exported);
}

TEST_F(Arena, EmptyArenaAllocatesNothing) {
  EXPECT_EQ(must(pool_of(chain_plan(2, 0)).tensor_for_node(1, kFloat, {0})).bytes(), 0);
  EXPECT_EQ(fake::calls("cudaMalloc"), 0);
}

TEST_F(Arena, AlignmentOver256AlignsTheBase) {
  DeviceResolvedMemSchema schema = chain_plan(2, 1024);
  schema.alignment = 4096;
  EXPECT_EQ(
      reinterpret_cast<std::uintptr_t>(must(pool_of(schema).address_for_node(0, kFloat, {1}))) %
          4096,
      0);
}

TEST_F(Arena, AdoptedMemoryIsCheckedAndNotFreed) {
  void* memory = nullptr;
  ASSERT_EQ(cudaMalloc(&memory, 2048), cudaSuccess);
  const absl::Span<std::byte> span(static_cast<std::byte*>(memory), 2048);
  const auto adopt = [](absl::Span<std::byte> bytes, int device) {
    return DeviceMemoryPool::from_schema(chain_plan(2, 100),
                                         {.device = cuda(device), .adopt = bytes});
  };
  EXPECT_TRUE(fails_with(adopt(span.subspan(4), 0), "not aligned to 256"));
  EXPECT_TRUE(fails_with(adopt(span.first(1023), 0), "needs 1024"));
  EXPECT_TRUE(fails_with(adopt(span, 1), "does not belong to cuda:1"));
  EXPECT_EQ(must(must(adopt(span, 0)).address_for_node(0, kFloat, {1})), memory);
  EXPECT_EQ(fake::calls("cudaMalloc"), 1);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
}

TEST_F(Arena, NoGpuIsAnErrorNotTheHost) {
  fake::set_device_count(0);
  EXPECT_TRUE(fails_with(DeviceMemoryPool::from_schema(chain_plan(2, 1)), "no usable CUDA device"));
}

TEST_F(Arena, PlanForAnotherGraphOrEngineIsRefused) {
  DeviceResolvedMemSchema schema = chain_plan(2, 1);
  EXPECT_TRUE(fails_with(DeviceMemoryPool::from_schema(schema, {.expected_fingerprint = 43}),
                         "another graph"));
  schema.features.set(Feature::kInplace, {"Neg", "Gelu"});
  FeatureSet supported = {Feature::kInplace};
  EXPECT_TRUE(fails_with(DeviceMemoryPool::from_schema(schema), "does not declare: inplace"));
  EXPECT_TRUE(fails_with(DeviceMemoryPool::from_schema(schema, {.features = supported}),
                         "inplace on Gelu"));
  const DeviceMemoryPool pool = pool_of(
      schema,
      {.features = supported.add_operator(Feature::kInplace, "Gelu"), .expected_fingerprint = 42});
  EXPECT_TRUE(fails_with(pool.tensor_for_node(0, DatumType::kFloat16, {1}), "shares bytes"));
}

TEST_F(Arena, ForDimsPicksTheSmallestProfileThatContainsThem) {
  DeviceResolvedMemSchema schema = chain_plan(2, 1000);
  schema.profiles.push_back(chain_plan(2, 100).profiles[0]);
  schema.profiles[1].dims = {{"n", 100, 100}, {"total", 101, 101, "n+1"}};
  schema.profiles[0].dims = {{"n", 50, 1000}, {"total", 51, 1001, "n+1"}};
  const DeviceMemoryPool pool = pool_of(schema);
  EXPECT_TRUE(fails_with(pool.tensor_for_node(0, kFloat, {1}), "for_dims"));
  EXPECT_EQ(must(pool.for_dims({{"n", 100}})).profile().arena_bytes, 1024);
  EXPECT_EQ(must(pool.for_dims({{"n", 99}, {"total", 100}})).profile().arena_bytes, 8192);
  EXPECT_TRUE(fails_with(pool.for_dims({{"n", 49}}), "no profile contains n=49"));
  EXPECT_TRUE(fails_with(pool.for_dims({{"n", 99}, {"total", 200}}), "no profile"));
  EXPECT_TRUE(fails_with(pool.for_dims({{"m", 1}}), "no dim \"m\""));
  EXPECT_TRUE(fails_with(pool.for_dims({}), "needs a size"));
  EXPECT_EQ(fake::calls("cudaMalloc"), 1);
}

TEST_F(Arena, DynamicTensorComesFromTheFallbackAndIsCounted) {
  DeviceResolvedMemSchema schema = chain_plan(2, 100);
  schema.profiles[0].tensors[1] = {};
  const DeviceMemoryPool pool = pool_of(schema);
  EXPECT_EQ(fake::device_of(must(pool.tensor_for_node(0, kFloat, {5000})).data()), 0);
  EXPECT_EQ(std::pair(pool.stats().fallback_allocations, pool.stats().fallback_peak_bytes),
            std::pair(1L, 20000L));
  EXPECT_TRUE(fails_with(pool.address_for_node(0, kFloat, {1}), "dynamic"));
}

TEST_F(Arena, HeldArenaOutlivesQueuedWorkAndGraphs) {
  cudaStream_t stream = fake::create_stream();
  cudaGraph_t graph = nullptr;
  {
    const DeviceMemoryPool pool = pool_of(chain_plan(2, 100));
    void* data = must(pool.address_for_node(0, kFloat, {100}));
    fake::queue_write(stream, data, 1, 400);
    must(pool.hold_until_done(stream));
    fake::begin_capture(stream);
    fake::queue_write(stream, data, 2, 400);
    must(pool.hold_until_done(stream));
    graph = fake::end_capture(stream);
  }
  EXPECT_EQ(fake::live_bytes(), 1024);
  fake::launch(graph);
  fake::destroy(graph);
}

TEST_F(Arena, OutOfMemoryAndStickyErrorsAreToldApart) {
  fake::set_capacity(100);
  EXPECT_TRUE(
      absl::IsResourceExhausted(DeviceMemoryPool::from_schema(chain_plan(2, 100)).status()));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  for (const cudaError_t error :
       {cudaErrorIllegalAddress, cudaErrorContained, cudaErrorTensorMemoryLeak,
        cudaErrorMpsClientTerminated, cudaErrorExternalDevice}) {
    const std::int64_t calls = fake::calls("cudaMalloc");
    fake::fail_call(1, error, "cudaMalloc");
    EXPECT_TRUE(fails_with(
        DeviceMemoryPool::from_schema(chain_plan(2, 100), {.budget = MemoryBudget(1 << 20)}),
        "until the process restarts"));
    EXPECT_EQ(fake::calls("cudaMalloc"), calls + 1) << "no retry";
  }
}

TEST_F(Arena, CheckedModeRefusesAShortTensorThatPlacesAConcatsPieces) {
  DeviceResolvedMemSchema plan = chain_plan(3, 128);
  plan.features = {Feature::kConcat};
  plan.nodes[2] = {"", "Concat", {1, 2}, {3}};
  Profile& profile = plan.profiles[0];
  profile.nodes[2].inputs_in_place = {0, 1};
  profile.tensors[1].last_step = 2;
  profile.tensors[3].shape = {{256}};
  profile.tensors[3].bytes = 1024;
  const DeviceMemoryPool pool = pool_of(plan, {.features = {Feature::kConcat}, .checked = true});
  must(pool.begin_step(0));
  EXPECT_TRUE(fails_with(pool.tensor_for_node(0, kFloat, {100}), "a shape hint must be exact"));
  must(pool.tensor_for_node(0, kFloat, {128}));
  must(pool.begin_step(1));
  must(pool.tensor_for_node(1, kFloat, {100}));
}

TEST_F(Arena, FreshThreadMakesNoContextOnAnotherDevice) {
  std::jthread([] {
    pool_of(chain_plan(2, 100), {.device = cuda(1)});
    int current = -1;
    cudaGetDevice(&current);
    EXPECT_EQ(current, 0);
  }).join();
  EXPECT_FALSE(fake::has_context(0));
}

TEST_F(Arena, CheckedModeNamesOrderLifetimeAndOverrun) {
  const DeviceMemoryPool pool = pool_of(chain_plan(4, 128), {.checked = true});
  const auto step = [&](NodeId node, Bytes bytes_written) {
    must(pool.begin_step(node));
    fake::queue_write(nullptr, must(pool.address_for_node(node, kFloat, {128})), node + 1,
                      bytes_written);
  };
  for (NodeId node = 0; node < 4; ++node) step(node, 512);
  must(pool.end_run());
  must(pool.tensor_for_name("t3", kFloat, {128}));

  EXPECT_TRUE(fails_with(pool.begin_step(1), "node 1 (Neg) is out of order: step 0 is node 0"));
  step(0, 512);
  EXPECT_TRUE(fails_with(pool.tensor_for_node(2, kFloat, {1}),
                         "\"t2\" lives from step 2 to 3, but is asked for at step 0"));
  step(1, 513);
  EXPECT_TRUE(fails_with(pool.begin_step(2), "wrote past the end of \"t1\", which has 512 bytes"));
  step(2, 513);
  EXPECT_TRUE(fails_with(pool.begin_step(3), "past the end of \"t2\"")) << "into a live neighbour";
  EXPECT_TRUE(fails_with(pool.end_run(), "ended before node 3"));
}

}  // namespace
}  // namespace memplan::test
