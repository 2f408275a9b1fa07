#include <memplan/planner.h>

#include <algorithm>

#include "tests/support/models.h"
#include "tools/execute/run_plan.h"

namespace memplan::test {
namespace {

// Starts from a sound plan with a slot for every tensor, and breaks it.
class Sabotage {
 public:
  explicit Sabotage(const std::string& graph, const PlanOptions& options = {.reuse = false})
      : model_(graph), schema(must(plan_model(model_.path(), options)).schema) {
    must(verify_plan(model_.path(), schema));
    must(execute::run_plan(model_.path(), schema));
  }

  TensorId id(const std::string& name) const {
    return std::ranges::find(schema.tensors, name, &TensorInfo::name) - schema.tensors.begin();
  }
  Profile& profile() { return schema.profiles[0]; }
  TensorSlot& slot(const std::string& name) { return profile().tensors[id(name)]; }

  void share(const std::string& name, const std::string& source, Sharing sharing) {
    slot(name).offset = slot(source).offset;
    slot(name).sharing = sharing;
    slot(name).alias_of = sharing == Sharing::kNone ? kNoTensor : id(source);
  }

  void expect_caught(const std::string& by_verify, const std::string& by_run) const {
    EXPECT_TRUE(fails_with(verify_plan(model_.path(), schema), by_verify));
    EXPECT_TRUE(fails_with(execute::run_plan(model_.path(), schema), by_run));
  }

 private:
  ModelFile model_;

 public:
  DeviceResolvedMemSchema schema;
};

constexpr const char* kResidual =
    "(float[8, 8] x) => (float[8, 8] y) { a = Exp(x) b = Transpose(a) c = Neg(b) y = Add(a, c) }";

TEST(BrokenPlan, LiveTensorOverwritten) {
  Sabotage plan(kResidual);
  plan.share("c", "a", Sharing::kNone);
  plan.expect_caught(
      "at step 2, node 2 (Neg) writes \"c\" over \"a\", which is needed until step 3",
      "\"a\" was overwritten");
}

TEST(BrokenPlan, OutputOverItsOwnInput) {
  Sabotage plan("(float[8, 8] x) => (float[8, 8] y) { a = Exp(x) y = Transpose(a) }");
  plan.share("y", "a", Sharing::kNone);
  plan.expect_caught("writes \"y\" over \"a\"", "\"y\" differs");
}

TEST(BrokenPlan, SlotTooSmall) {
  Sabotage plan(kResidual);
  plan.slot("b").bytes = 255;
  plan.expect_caught("\"b\" needs 256 bytes", "256 bytes asked");
}

TEST(BrokenPlan, TransposeThatMovesElementsIsNoView) {
  Sabotage plan(kResidual);
  plan.schema.features.add(Feature::kViews);
  plan.share("b", "a", Sharing::kView);
  plan.profile().nodes[1].action = NodeAction::kSkip;
  plan.expect_caught("\"b\" is planned as a view", "\"b\" differs");
}

TEST(BrokenPlan, InPlaceOverBytesThatAViewStillNeeds) {
  Sabotage plan(
      "(float[8, 8] x) => (float[8, 8] y) { a = Exp(x) v = Identity(a) c = Neg(a) y = MatMul(v, c) "
      "}",
      {.allow = {Feature::kViews, Feature::kInplace}, .reuse = false});
  plan.schema.features.add_operator(Feature::kInplace, "Neg");
  plan.share("c", "a", Sharing::kInPlace);
  plan.expect_caught("writes \"c\" over \"v\"", "\"v\" was overwritten");
}

TEST(BrokenPlan, CapturedTensorOverwritten) {
  Sabotage plan(R"((float[8] x, bool go) => (float[8] y) { a = Exp(x) b = Neg(x)
      y = If(go) <then_branch = t () => (float[8] p) { p = Add(a, b) }, else_branch = e () => (float[8] q) { q = Sub(a, b) }> })");
  plan.share("b", "a", Sharing::kNone);
  plan.expect_caught("writes \"b\" over \"a\"", "\"a\" was overwritten");
}

TEST(BrokenPlan, WorkspaceOverALiveTensor) {
  Sabotage plan(kResidual, {.engine_json = R"({"operators": {"Neg": {"workspace_bytes": 100}}})"});
  plan.profile().nodes[2].workspace_offset = plan.slot("a").offset;
  plan.expect_caught("writes its workspace over \"a\"", "\"a\" was overwritten");
}

TEST(BrokenPlan, ConcatPieceOutOfPlace) {
  Sabotage plan(
      "(float[64] x) => (float[128] y) { a = Exp(x) b = Neg(x) y = Concat <axis = 0> (a, b) }",
      {.allow = {Feature::kConcat}});
  std::swap(plan.slot("a").offset, plan.slot("b").offset);
  plan.expect_caught("\"a\" is not at its place in \"y\"", "\"y\" differs");
}

TEST(BrokenPlan, OrderThatRunsAReaderFirst) {
  Sabotage plan(kResidual, {.allow = {Feature::kReorder}});
  std::swap(plan.profile().order[1], plan.profile().order[2]);
  plan.expect_caught("before its input \"b\" exists", "before its input");
}

TEST(BrokenPlan, ArenaInputOverwritten) {
  Sabotage plan(kResidual, {.inputs_in_arena = true});
  plan.share("y", "x", Sharing::kNone);
  plan.expect_caught("over \"x\", which is needed until the end", "\"x\" was overwritten");
}

TEST(BrokenPlan, TensorMisalignedForItsElements) {
  const ModelFile model("(float[8] x) => (float[8] y) { y = Neg(x) }");
  DeviceResolvedMemSchema schema = must(plan_model(model.path(), {.alignment = 1})).schema;
  schema.profiles[0].arena_bytes += 2;
  schema.profiles[0].tensors[1].offset = 2;
  EXPECT_TRUE(
      fails_with(verify_plan(model.path(), schema), "\"y\" is misaligned for float32 at offset 2"));
}

TEST(Run, AllZeroOrNanOutputsAreNoPass) {
  for (const char* op : {"Sub", "Div"}) {
    const ModelFile model(std::string("(float[8] x) => (float[8] y) { z = Sub(x, x) y = ") + op +
                          "(z, z) }");
    EXPECT_TRUE(fails_with(execute::run_plan(model.path(), must(plan_model(model.path())).schema),
                           "proves nothing"));
  }
}

}  // namespace
}  // namespace memplan::test
