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

TEST_F(States, RefusalsChangeNothingAndAnAbandonedRunNeedsAReset) {
  const State state = must(State::create(recurrent_plan(), {.device = Device::host()}));
  must(must(state.begin_run(at(10))).commit());
  EXPECT_TRUE(fails_with(state.begin_run(at(11)), "is [10], and the run needs [11]"));
  {
    const StateRun run = must(state.begin_run(at(10)));
    EXPECT_TRUE(fails_with(state.begin_run(at(10)), "in use"));
    EXPECT_TRUE(fails_with(state.reset(), "in use"));
  }
  EXPECT_TRUE(fails_with(state.tensor("x"), "until it is reset"));
  must(state.reset());
  must(must(state.begin_run(at(11))).commit());
  EXPECT_EQ(must(state.dims()).at(0).size, 11);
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

}  // namespace
}  // namespace memplan::test
