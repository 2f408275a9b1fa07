#include <memplan/c_api.h>

#include <thread>

#include <dlpack/dlpack.h>

#include "tests/support/cuda/cuda_test.h"
#include "tests/support/plans.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

constexpr std::int32_t kFloat = 1;

absl::Status taken(memplan_status* status) {
  absl::Status copy(static_cast<absl::StatusCode>(memplan_status_code(status)),
                    memplan_status_message(status));
  memplan_free(status);
  return copy;
}

class CApi : public fake::CudaTest {
 protected:
  void TearDown() override {
    free_all();
    CudaTest::TearDown();
  }

  // Calls a function whose last parameter is the place for a new handle.
  template <typename Handle, typename Function, typename... Arguments>
  Handle* make(Function function, Arguments... arguments) {
    Handle* handle = nullptr;
    must(taken(function(arguments..., &handle)));
    handles_.push_back(handle);
    return handle;
  }

  void free_all() {
    for (void* handle : std::exchange(handles_, {})) memplan_free(handle);
  }

  memplan_plan* plan_of(const DeviceResolvedMemSchema& schema) {
    const std::string bytes = must(serialize_schema(schema));
    return make<memplan_plan>(memplan_plan_parse, bytes.data(), bytes.size());
  }

  memplan_pool* pool_of(const DeviceResolvedMemSchema& schema,
                        const memplan_pool_options* options = nullptr) {
    return make<memplan_pool>(memplan_pool_from_plan, plan_of(schema), options);
  }

  memplan_tensor* planned(memplan_pool* pool, std::int64_t tensor) {
    return make<memplan_tensor>(memplan_pool_tensor, pool, tensor, 0, nullptr,
                                MEMPLAN_PLANNED_SHAPE, nullptr);
  }

  memplan_tensor* chunk(memplan_tensor_pool* pool, std::int64_t bytes, cudaStream_t stream) {
    return make<memplan_tensor>(memplan_tensor_pool_allocate, pool, &bytes, 1, 1, stream);
  }

  static memplan_tensor_info describe(memplan_tensor* tensor) {
    memplan_tensor_info info = MEMPLAN_INIT(memplan_tensor_info);
    must(taken(memplan_tensor_describe(tensor, &info)));
    return info;
  }

  std::vector<void*> handles_;
};

TEST_F(CApi, NullFreedAndMistakenHandlesAreErrors) {
  memplan_pool* pool = pool_of(chain_plan(2, 8));
  memplan_plan_info info = MEMPLAN_INIT(memplan_plan_info);
  const auto describe_as_plan = [&](void* handle) {
    return taken(memplan_plan_describe(static_cast<memplan_plan*>(handle), &info));
  };
  EXPECT_TRUE(fails_with(describe_as_plan(nullptr), "the memplan_plan is null"));
  EXPECT_TRUE(fails_with(describe_as_plan(pool), "a memplan_pool was given for a memplan_plan"));
  EXPECT_TRUE(fails_with(describe_as_plan(&info), "never was one"));
  EXPECT_TRUE(fails_with(taken(memplan_pool_plan(pool, nullptr)), "result is null"));

  memplan_plan* freed = plan_of(chain_plan(2, 8));
  EXPECT_EQ(memplan_free(freed), MEMPLAN_OK);
  must(describe_as_plan(plan_of(chain_plan(3, 8))));  // It takes over the slot.
  EXPECT_TRUE(fails_with(describe_as_plan(freed), "has been freed"));
  EXPECT_EQ(memplan_free(freed), MEMPLAN_INVALID_ARGUMENT);
}

TEST_F(CApi, StructsOfOlderAndNewerProgramsWork) {
  struct Newer {
    memplan_pool_options known;
    std::int64_t unknown;
  } newer{{.struct_size = sizeof(Newer), .device = "cpu"}, 0};
  EXPECT_EQ(describe(planned(pool_of(chain_plan(2, 8), &newer.known), 1)).cuda_device, -1);
  newer.unknown = 1;
  memplan_plan* plan = plan_of(chain_plan(2, 8));
  memplan_pool* pool = nullptr;
  EXPECT_TRUE(
      fails_with(taken(memplan_pool_from_plan(plan, &newer.known, &pool)), "does not have"));
  newer.known.struct_size = 0;
  EXPECT_TRUE(
      fails_with(taken(memplan_pool_from_plan(plan, &newer.known, &pool)), "struct_size is 0"));

  memplan_plan_info older{.struct_size = offsetof(memplan_plan_info, alignment), .alignment = -7};
  must(taken(memplan_plan_describe(plan, &older)));
  EXPECT_EQ(std::pair(older.fingerprint, older.alignment),
            std::pair(std::uint64_t{42}, std::int64_t{-7}));
}

TEST_F(CApi, OptionsReachThePool) {
  DeviceResolvedMemSchema schema = chain_plan(2, 8);
  schema.features.set(Feature::kInplace, {"my:Op"});
  memplan_plan* plan = plan_of(schema);
  const auto problem = [&](memplan_pool_options options) {
    options.struct_size = sizeof(options);
    memplan_pool* pool = nullptr;
    const absl::Status status = taken(memplan_pool_from_plan(plan, &options, &pool));
    memplan_free(pool);
    return status;
  };
  const char* features = "views,inplace=my:Op";
  must(problem({.device = "cuda:1", .features = features, .expected_fingerprint = 42}));
  EXPECT_TRUE(fails_with(problem({.features = "inplace"}), "my:Op"));
  EXPECT_TRUE(fails_with(problem({.device = "gpu"}), "the device \"gpu\""));
  EXPECT_TRUE(
      fails_with(problem({.features = features, .expected_fingerprint = 1}), "another graph"));
  EXPECT_TRUE(fails_with(problem({.features = features, .adopt_bytes = 8}), "adopted memory"));
  auto* budget = make<memplan_budget>(memplan_budget_create, 100);
  EXPECT_TRUE(absl::IsResourceExhausted(problem({.features = features, .budget = budget})));
}

TEST_F(CApi, ResolvedPlanHasExactSizesAndMakesASmallerPool) {
  const memplan_dim size{"n", 10};
  auto* resolved =
      make<memplan_plan>(memplan_plan_resolve, plan_of(resolvable_chain_plan(3, 1000)), &size, 1);
  memplan_slot_info slot = MEMPLAN_INIT(memplan_slot_info);
  must(taken(memplan_plan_slot(resolved, 2, &slot)));
  EXPECT_EQ(std::tuple(slot.shape[0], slot.offset, slot.is_exact), std::tuple(10, 256, 1));
  EXPECT_TRUE(fails_with(taken(memplan_plan_slot(resolved, 9, &slot)), "no tensor 9"));
  auto* pool = make<memplan_pool>(memplan_pool_from_plan, resolved, nullptr);
  EXPECT_EQ(fake::live_bytes(), 512);

  void* address = nullptr;
  std::int64_t count = 10;
  must(taken(memplan_pool_address_for_node(pool, 1, 0, kFloat, &count, 1, &address)));
  EXPECT_EQ(address, describe(planned(pool, 2)).data);
  ++count;
  EXPECT_TRUE(
      fails_with(taken(memplan_pool_address_for_node(pool, 1, 0, kFloat, &count, 1, &address)),
                 "44 bytes asked"));
}

TEST_F(CApi, ExportOutlivesEveryHandle) {
  DLManagedTensorVersioned* exported = nullptr;
  must(taken(memplan_tensor_to_dlpack(planned(pool_of(chain_plan(2, 8)), 1), nullptr, &exported)));
  free_all();
  EXPECT_EQ(fake::device_of(exported->dl_tensor.data), 0);
  exported->deleter(exported);
  EXPECT_EQ(fake::live_bytes(), 0);
}

TEST_F(CApi, ConsumersStreamComesAfterTheTensorsAndBeforeTheNextOwner) {
  cudaStream_t own = fake::create_stream();
  for (cudaStream_t consumer : {fake::create_stream(), cudaStream_t{}}) {
    auto* pool = make<memplan_tensor_pool>(memplan_gpu_memory_pool_create, 256, nullptr);
    memplan_tensor* tensor = chunk(pool, 256, own);
    DLManagedTensorVersioned* exported = nullptr;
    must(taken(memplan_tensor_to_dlpack(tensor, consumer, &exported)));
    void* data = exported->dl_tensor.data;
    cudaStreamSynchronize(consumer);
    EXPECT_EQ(fake::peek(data), 0);

    fake::queue_write(consumer, data, 7, 256);
    memplan_free(tensor);
    exported->deleter(exported);
    EXPECT_EQ(describe(chunk(pool, 256, own)).data, data);
    cudaStreamSynchronize(own);
    cudaStreamSynchronize(consumer);
    EXPECT_EQ(fake::peek(data), 0);
  }
}

TEST_F(CApi, ViewExportedDuringCaptureLastsAsLongAsTheGraph) {
  cudaStream_t stream = fake::create_stream();
  memplan_tensor* view = planned(pool_of(chain_plan(2, 8)), 1);
  memplan_tensor* elsewhere =
      chunk(make<memplan_tensor_pool>(memplan_gpu_memory_pool_create, 256, nullptr), 8, nullptr);
  DLManagedTensorVersioned* exported = nullptr;
  fake::begin_capture(stream);
  EXPECT_TRUE(
      fails_with(taken(memplan_tensor_to_dlpack(elsewhere, stream, &exported)), "capturing"));
  must(taken(memplan_tensor_to_dlpack(view, stream, &exported)));
  fake::queue_write(stream, exported->dl_tensor.data, 1, 32);
  cudaGraph_t graph = fake::end_capture(stream);
  exported->deleter(exported);
  free_all();
  fake::launch(graph);
  fake::destroy(graph);
}

TEST_F(CApi, EightThreadsShareLeases) {
  const memplan_plan* plan = plan_of(resolvable_chain_plan(3, 1000));
  const memplan_arena_set_options options{.struct_size = sizeof(options), .device = "cpu"};
  auto* set = make<memplan_arena_set>(memplan_arena_set_create, &plan, 1, &options);
  const auto serve = [set](std::int64_t count) {
    const memplan_dim size{"n", count};
    memplan_lease* lease = nullptr;
    memplan_pool* pool = nullptr;
    memplan_tensor* tensor = nullptr;
    must(taken(memplan_arena_set_acquire_for(set, 0, &size, 1, nullptr, MEMPLAN_FOREVER, &lease)));
    must(taken(memplan_lease_pool(lease, 0, &size, 1, &pool)));
    memplan_free(lease);
    must(taken(memplan_pool_tensor(pool, 1, 0, nullptr, MEMPLAN_PLANNED_SHAPE, nullptr, &tensor)));
    memplan_free(pool);
    const absl::Span<float> floats(static_cast<float*>(describe(tensor).data), count);
    std::ranges::fill(floats, count);
    std::this_thread::yield();
    EXPECT_EQ(std::ranges::count(floats, count), count);
    memplan_free(tensor);
  };
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int thread = 1; thread <= 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < 300; ++i) serve(thread * 100L);
    });
  }
  threads.clear();
  make<memplan_lease>(memplan_arena_set_acquire, set, nullptr, 0.0);
  memplan_lease* second = nullptr;
  EXPECT_TRUE(
      absl::IsDeadlineExceeded(taken(memplan_arena_set_acquire(set, nullptr, 0.001, &second))));
}

TEST_F(CApi, StageIsAPlanOfItsOwn) {
  auto* whole =
      make<memplan_plan>(memplan_plan_load, MEMPLAN_SOURCE_DIR "/tests/data/stages-3.memplan");
  memplan_plan_info info{.struct_size = sizeof info};
  must(taken(memplan_plan_describe(whole, &info)));
  EXPECT_EQ(info.stage_count, 6);
  const memplan_dim rows{"body_v_0", 5};
  auto* exact = make<memplan_plan>(memplan_plan_resolve,
                                   make<memplan_plan>(memplan_plan_stage, whole, 3), &rows, 1);
  std::int64_t inner = 0;
  must(taken(memplan_plan_find(exact, "#1/body/#3/else_branch/e", &inner)));
  memplan_slot_info slot{.struct_size = sizeof slot};
  must(taken(memplan_plan_slot(exact, inner, &slot)));
  EXPECT_EQ(slot.bytes, 5 * 4 * 4);
  memplan_plan* none = nullptr;
  EXPECT_TRUE(fails_with(taken(memplan_plan_stage(whole, 6, &none)), "there is no stage 6"));
}

}  // namespace
}  // namespace memplan::test
