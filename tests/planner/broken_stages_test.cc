#include <memplan/device_memory_pool.h>
#include <memplan/planner.h>

#include <algorithm>

#include "tests/support/models.h"

namespace memplan::test {
namespace {

// Its blocks are the graph, the body, and the body's two branches.
constexpr const char* kNested = R"((float[64] x, int64 trips, bool c) => (float[64] y) {
  bias = Exp(x)
  last = Loop(trips, "", x) <body = step (int64 i, bool go, float[64] v) => (bool again, float[64] w) {
    again = Identity(go)
    w = If(c) <
      then_branch = t () => (float[64] r) { a = Add(v, bias)  b = Neg(a)  r = Mul(a, b) },
      else_branch = f () => (float[64] r) { a = Sin(v)  r = Abs(a) }>
  }>
  y = Neg(last)
})";

class Stages : public testing::Test {
 protected:
  void SetUp() override { must(verify_plan(model.path(), schema)); }

  Profile& profile() { return schema.profiles.front(); }
  ValueId value(const std::string& name) {
    return std::ranges::find(profile().values, name, &StageValue::name) - profile().values.begin();
  }
  Instruction& first(std::size_t block, Instruction::Kind kind) {
    return *std::ranges::find(profile().blocks[block].instructions, kind, &Instruction::kind);
  }
  DeviceResolvedMemSchema& then_plan() {
    return profile().stages[first(2, Instruction::Kind::kRun).stage].plan;
  }
  void expect_refused(const std::string& message) {
    EXPECT_TRUE(fails_with(verify_plan(model.path(), schema), message));
  }

  ModelFile model{kNested};
  DeviceResolvedMemSchema schema = must(plan_model(model.path())).schema;
};

TEST_F(Stages, SurviveTheFile) {
  EXPECT_EQ(must(parse_schema(must(serialize_schema(schema)))), schema);
}

TEST_F(Stages, GiveInnerTensorsToAnyEngine) {
  const auto pool = must(DeviceMemoryPool::from_schema(then_plan(), {.device = Device::host()}));
  const DeviceTensor a = must(pool.tensor_for_node(0, DatumType::kFloat32, {64}));
  const DeviceTensor b =
      must(pool.tensor_for_name("#1/body/#1/then_branch/b", DatumType::kFloat32, {64}));
  EXPECT_EQ(std::abs(a.data_as<float>() - b.data_as<float>()), 64);
}

TEST_F(Stages, InnerTensorOverwritten) {
  Profile& own = then_plan().profiles.front();
  for (TensorSlot& slot : own.tensors) slot.offset = 0;
  for (auto& buffer : own.formulas->stack) buffer.offset = 0;
  expect_refused("stage 2");
}

TEST_F(Stages, CaptureReleasedBeforeTheLoop) {
  first(0, Instruction::Kind::kRun).released.push_back(value("bias"));
  expect_refused("\"bias\" is read before it is made, or after it is released");
}

TEST_F(Stages, CaptureReleasedAfterTheFirstTrip) {
  first(2, Instruction::Kind::kRun).released.push_back(value("bias"));
  expect_refused("\"bias\" is released twice, or by a block that did not make it");
}

TEST_F(Stages, BranchesSwapped) {
  std::ranges::reverse(first(1, Instruction::Kind::kIf).blocks);
  expect_refused("a block takes or gives other values than its graph");
}

TEST_F(Stages, LoopStartsFromAnotherValue) {
  first(0, Instruction::Kind::kLoop).inputs.back() = value("bias");
  expect_refused("the instruction for \"last\" is not the model's node");
}

TEST_F(Stages, StageLacksAnInput) {
  first(2, Instruction::Kind::kRun).inputs.pop_back();
  expect_refused("which is not among its inputs");
}

TEST_F(Stages, MalformedOnesDoNotLoad) {
  const DeviceResolvedMemSchema sound = schema;
  const auto expect_malformed = [&](const std::string& message) {
    EXPECT_TRUE(fails_with(parse_schema(must(serialize_schema(schema))).status(), message));
    schema = sound;
  };
  first(1, Instruction::Kind::kIf).blocks[0] = 1;
  expect_malformed("run from two places");
  first(0, Instruction::Kind::kRun).stage = 99;
  expect_malformed("malformed instruction");
  first(0, Instruction::Kind::kLoop).inputs.pop_back();
  expect_malformed("malformed instruction");
  profile().blocks[0].outputs[0] = 99;
  expect_malformed("value 99 is out of bounds");
  then_plan().profiles.clear();
  expect_malformed("stage 2: the plan has no profile");
}

}  // namespace
}  // namespace memplan::test
