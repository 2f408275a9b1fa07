#include <memplan/state.h>

#include "tests/support/cuda/cuda_test.h"
#include "tests/support/plans.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

constexpr TensorId kInput = 0;
constexpr TensorId kOutput = 1;

class States : public fake::CudaTest {
 protected:
  // One node, whose 64 floats are the next run's input.
  static DeviceResolvedMemSchema recurrent_plan() {
    DeviceResolvedMemSchema schema = resolvable_chain_plan(1, 64);
    Profile& profile = schema.profiles[0];
    profile.tensors[kOutput].placement = Placement::kExternal;
    profile.tensors[kInput] = profile.tensors[kOutput];
    profile.formulas->tensors = {{.shape = {0}}, {.shape = {0}}};
    profile.states = {{.input = kInput, .output = kOutput, .last_read_step = 0}};
    return schema;
  }

  ResolvedPlan at(std::int64_t size) const { return must(resolver_.resolve({{"n", size}})); }

  Resolver resolver_ = must(Resolver::create(recurrent_plan()));
};

TEST_F(States, OneAllocationIsZeroedOnTheRunsStreamAndItsSlotsTakeTurns) {
  const MemoryBudget budget(512);
  const State state = must(State::create(recurrent_plan(), {.budget = budget}));
  EXPECT_EQ(fake::live_bytes(), 512);
  EXPECT_TRUE(
      absl::IsResourceExhausted(State::create(recurrent_plan(), {.budget = budget}).status()));
  cudaStream_t stream = fake::create_stream();
  for (std::uint8_t turn = 0; turn < 4; ++turn) {
    StateRun run = must(state.begin_run(at(10), stream));
    cudaStreamSynchronize(stream);
    EXPECT_EQ(fake::peek(must(run.tensor(kInput)).data()), turn);
    fake::queue_write(stream, must(run.tensor(kOutput)).data(), turn + 1, 40);
    cudaStreamSynchronize(stream);
    EXPECT_EQ(fake::peek(must(run.tensor(kInput)).data()), turn);
    must(run.commit());
  }
}

TEST_F(States, RefusalsAndADroppedRunChangeNothing) {
  const State state = must(State::create(recurrent_plan(), {.device = Device::host()}));
  must(must(state.begin_run(at(10))).commit());
  EXPECT_TRUE(fails_with(state.begin_run(at(11)), "is [10], and the run needs [11]"));
  {
    const StateRun run = must(state.begin_run(at(10)));
    EXPECT_TRUE(fails_with(state.begin_run(at(10)), "in use"));
    EXPECT_TRUE(fails_with(state.reset(), "in use"));
  }
  EXPECT_EQ(must(state.tensor("x")).shape(), ShapeView({10}));
  must(state.reset());
  must(must(state.begin_run(at(11))).commit());
  EXPECT_EQ(must(state.dims()).at(0).size, 11);
}

TEST_F(States, DroppedRunThatWritesInPlaceIsUndoneFromItsBackupOrNeedsAReset) {
  DeviceResolvedMemSchema plan = recurrent_plan();
  plan.profiles[0].states[0].is_in_place = true;
  const ResolvedPlan sizes = must(must(Resolver::create(plan)).resolve({{"n", 10}}));
  const State state = must(State::create(plan));
  cudaStream_t stream = fake::create_stream();
  must(must(state.begin_run(sizes, stream)).commit());
  DeviceTensor backup;  // A pool would keep it for the stream's work.
  {
    const StateRun run = must(state.begin_run(sizes, stream));
    must(run.back_up([&](Bytes bytes) {
      backup = must(DeviceTensor::allocate(state.device(), bytes));
      return backup;
    }));
    fake::queue_write(stream, must(run.tensor(kOutput)).data(), 7, 40);
  }
  EXPECT_EQ(*must(state.arrays()).at(0).tensor.data_as<std::uint8_t>(), 0);
  must(state.begin_run(sizes, stream));
  EXPECT_TRUE(fails_with(state.tensor("x"), "until it is reset"));
}

TEST_F(States, PairsSurviveTheFileAndBadOnesAreRefused) {
  DeviceResolvedMemSchema schema = recurrent_plan();
  EXPECT_EQ(must(parse_schema(must(serialize_schema(schema)))), schema);
  schema.profiles[0].states[0].token_axis = 1;
  EXPECT_TRUE(fails_with(State::create(schema), "cannot be state"));
  schema.profiles[0].states[0] = {kInput, 7};
  EXPECT_TRUE(fails_with(State::create(schema), "out of bounds"));
  EXPECT_TRUE(fails_with(State::create(chain_plan(1, 1)), "--state"));
}

// A cache of [kHeads, past, kWidth] bytes, which a run lengthens by `added`.
class GrowingStates : public fake::CudaTest, public testing::WithParamInterface<bool> {
 protected:
  static constexpr std::int64_t kHeads = 4;
  static constexpr std::int64_t kWidth = 1024;
  static constexpr std::int64_t kMost = 4096;

  void SetUp() override {
    CudaTest::SetUp();
    fake::set_has_virtual_memory(GetParam());
  }

  static DeviceResolvedMemSchema growing_plan() {
    using internal::FormulaOp;
    DeviceResolvedMemSchema schema = resolvable_chain_plan(1, 1);
    Profile& profile = schema.profiles[0];
    profile.dims = {{"added", 1, kMost}, {"past", 0, kMost}};
    for (const TensorId id : {kInput, kOutput}) {
      profile.tensors[id] = {.dtype = DatumType::kUint8,
                             .shape = {{kHeads, (id + 1) * kMost, kWidth}},
                             .bytes = kHeads * (id + 1) * kMost * kWidth,
                             .placement = Placement::kExternal,
                             .first_step = 0,
                             .last_step = 0};
    }
    profile.formulas->steps = {{.op = FormulaOp::kDim, .value = 0},
                               {.op = FormulaOp::kDim, .value = 1},
                               {.op = FormulaOp::kAdd, .operands = {0, 1, internal::kNoFormula}}};
    constexpr internal::FormulaId kFixed = internal::kNoFormula;
    profile.formulas->tensors = {{.shape = {kFixed, 1, kFixed}}, {.shape = {kFixed, 2, kFixed}}};
    profile.formulas->stack.clear();
    profile.states = {{.input = kInput, .output = kOutput, .last_read_step = 0, .token_axis = 1}};
    return schema;
  }

  // As a kernel that appends would. The work is only queued, and `tokens` gets what it writes.
  absl::Status append(const State& state, std::int64_t added, std::vector<std::uint8_t>& tokens) {
    const ResolvedPlan plan =
        must(resolver_.resolve({{"added", added}, {"past", std::ssize(tokens)}}));
    absl::StatusOr<StateRun> run =
        state.begin_run(plan, stream_, {{.output = kOutput, .is_appended = true}});
    if (!run.ok()) return run.status();
    const DeviceTensor cache = must(run->tensor(kOutput));
    EXPECT_EQ(cache.data(), must(run->tensor(kInput)).data());
    ++turn_;
    for (std::int64_t head = 0; head < kHeads; ++head) {
      std::byte* first =
          cache.data_as<std::byte>() + (head * cache.shape()[1] + std::ssize(tokens)) * kWidth;
      fake::queue_write(stream_, first, turn_ + head, added * kWidth);
    }
    tokens.insert(tokens.end(), added, turn_);
    return run->commit();
  }

  static void expect_holds(const State& state, const std::vector<std::uint8_t>& tokens) {
    std::vector<std::uint8_t> expected;
    for (std::int64_t head = 0; head < kHeads; ++head) {
      for (const std::uint8_t token : tokens) expected.insert(expected.end(), kWidth, token + head);
    }
    const DeviceTensor array = must(state.arrays()).at(0).tensor;
    EXPECT_TRUE(
        std::ranges::equal(absl::MakeSpan(array.data_as<std::uint8_t>(), array.bytes()), expected));
  }

  Resolver resolver_ = must(Resolver::create(growing_plan()));
  cudaStream_t stream_ = fake::create_stream();
  std::uint8_t turn_ = 0;
};

TEST_P(GrowingStates, TakeDeviceMemoryAsTheyGrowAndKeepTheirTokensThroughEveryEdit) {
  const MemoryBudget budget(64 * fake::kMiB);
  const State state = must(State::create(growing_plan(), {.budget = budget}));
  std::vector<std::uint8_t> tokens;
  for (const std::int64_t added : {3, 1, 40, 300, 1, 33, 700, 1, 1000}) {
    must(append(state, added, tokens));
    EXPECT_EQ(fake::live_bytes(), budget.held_bytes());
    EXPECT_LE(state.bytes(),
              (std::ssize(tokens) * 33 / 32 + 32) * kHeads * kWidth + 2 * fake::kMiB);
  }
  EXPECT_EQ(fake::calls("cuMemAddressReserve"), GetParam() ? 1 : 0);
  const State other = must(state.copy());
  std::vector<std::uint8_t> others = tokens;
  must(state.truncate(100));
  tokens.resize(100);
  EXPECT_LE(state.bytes(), 2 * fake::kMiB);
  must(append(state, 2, tokens));
  must(append(other, 5, others));
  expect_holds(state, tokens);
  must(state.load(must(other.arrays())));
  must(other.reset());
  must(other.load(must(state.arrays())));
  EXPECT_EQ(fake::peek(must(other.tensor("x")).data()), others.front());
  expect_holds(other, others);
  must(state.reset());
  must(other.reset());
  EXPECT_EQ(fake::live_bytes(), 0);
}

TEST_P(GrowingStates, FullDeviceRefusesTheRunAndLeavesTheStateAsItWas) {
  const State state = must(State::create(growing_plan()));
  std::vector<std::uint8_t> tokens;
  must(append(state, 400, tokens));
  const Bytes held = fake::live_bytes();
  fake::set_capacity(held + 3 * fake::kMiB);
  EXPECT_TRUE(absl::IsResourceExhausted(append(state, 2000, tokens)));
  EXPECT_EQ(fake::live_bytes(), held);
  must(append(state, 1, tokens));
  expect_holds(state, tokens);
  fake::finish_all_work();
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutVirtualMemory, GrowingStates, testing::Bool());

}  // namespace
}  // namespace memplan::test
