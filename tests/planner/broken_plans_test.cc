#include <memplan/export.h>
#include <memplan/planner.h>

#include <algorithm>

#include "planner/verify/verify_plan.h"
#include "tests/support/models.h"

namespace memplan::test {
namespace {

// Starts from a sound plan with a slot for every tensor, and breaks it.
class Sabotage {
 public:
  explicit Sabotage(const std::string& graph, const PlanOptions& options = {.reuse = false})
      : model_(graph), schema(must(plan_model(model_.path(), options)).schema) {
    must(verify_plan(model_.path(), schema));
    must(verify_by_running(model_.path(), schema));
    // Loading would refuse most of these faults for not fitting the stack.
    formulas = *std::exchange(profile().formulas, std::nullopt);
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
    expect_refused(by_verify);
    EXPECT_TRUE(fails_with(verify_by_running(model_.path(), schema), by_run));
  }

  // For faults that change no value in a run.
  void expect_refused(const std::string& message) const {
    EXPECT_TRUE(fails_with(verify_plan(model_.path(), schema), message));
  }

 private:
  ModelFile model_;

 public:
  DeviceResolvedMemSchema schema;
  internal::ProfileFormulas formulas;
};

constexpr const char* kResidual =
    "(float[8, 8] x) => (float[8, 8] y) { a = Exp(x) b = Transpose(a) c = Neg(b) y = Add(a, c) }";

constexpr const char* kJoined =
    "(float[64] x) => (float[128] y) { a = Exp(x) b = Neg(x) y = Concat <axis = 0> (a, b) }";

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
  Sabotage plan(kJoined, {.allow = {Feature::kConcat}});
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
  schema.profiles[0].formulas.reset();
  schema.profiles[0].arena_bytes += 2;
  schema.profiles[0].tensors[1].offset = 2;
  EXPECT_TRUE(
      fails_with(verify_plan(model.path(), schema), "\"y\" is misaligned for float32 at offset 2"));
}

TEST(BrokenPlan, OperatorThatComputesIsNoViewWhateverThePlanDeclares) {
  Sabotage plan(kResidual);
  plan.schema.features.add_operator(Feature::kViews, "Neg");
  plan.share("c", "b", Sharing::kView);
  plan.profile().nodes[2].action = NodeAction::kSkip;
  plan.expect_caught("\"c\" is planned as a view", "\"c\" differs");
}

TEST(BrokenPlan, AnotherGraph) {
  Sabotage plan(kResidual);
  plan.schema.nodes[2].op = "Abs";
  plan.expect_refused("the plan lists other nodes or tensors");
  plan.schema.fingerprint += 1;
  plan.expect_refused("the plan is for another graph");
}

TEST(BrokenPlan, NewOrderWithoutTheFeature) {
  Sabotage plan("(float[8] x) => (float[8] y) { a = Exp(x) b = Neg(x) y = Add(a, b) }");
  std::swap(plan.profile().order[0], plan.profile().order[1]);
  plan.expect_refused("changes the node order without the reorder feature");
}

TEST(BrokenPlan, InnerTensorLeftToTheCaller) {
  Sabotage plan(kResidual);
  plan.slot("b").placement = Placement::kExternal;
  plan.expect_refused("\"b\" cannot be external");
}

TEST(BrokenPlan, InitializerThatIsNotConstant) {
  Sabotage plan("(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }");
  plan.slot("w").placement = Placement::kDynamic;
  plan.expect_refused("\"w\" cannot be dynamic");
}

TEST(BrokenPlan, ComputedTensorCalledConstant) {
  Sabotage plan(kResidual);
  plan.slot("b").placement = Placement::kConstant;
  plan.expect_refused("node 1 (Transpose): \"b\" cannot be constant");
}

TEST(BrokenPlan, SlotForADataDependentTensor) {
  Sabotage plan("(float[8] x) => (int64[1, ?] y) { y = NonZero(x) }");
  plan.slot("y").placement = Placement::kArena;
  plan.expect_refused("\"y\" has a slot, but its size is unknown");
}

TEST(BrokenPlan, WrongElementType) {
  Sabotage plan(kResidual);
  plan.slot("b").dtype = DatumType::kInt32;
  plan.expect_refused("\"b\" is float32, planned as int32");
}

TEST(BrokenPlan, RecordedLifetimeTooShort) {
  Sabotage ends_early(kResidual);
  ends_early.slot("a").last_step = 2;
  ends_early.expect_refused("the lifetime recorded for \"a\" is too short");
  Sabotage starts_late(kResidual);
  starts_late.slot("a").first_step = 1;
  starts_late.expect_refused("the lifetime recorded for \"a\" is too short");
}

TEST(BrokenPlan, ConcatPiecesInPlaceWithoutTheFeature) {
  Sabotage plan(kJoined, {.allow = {Feature::kConcat}});
  plan.schema.features = {};
  plan.expect_refused("pieces are in place without the concat feature");
}

TEST(BrokenPlan, SkippedConcatWithAPieceToCopy) {
  Sabotage plan(kJoined, {.allow = {Feature::kConcat}});
  plan.profile().nodes[2].inputs_in_place = {0};
  plan.expect_refused("it is skipped, but \"b\" must be copied");
}

TEST(BrokenPlan, SkippedNodeThatComputes) {
  Sabotage plan(kResidual);
  plan.profile().nodes[2].action = NodeAction::kSkip;
  plan.expect_caught("it is skipped, but \"c\" must be computed", "\"c\" differs");
}

TEST(BrokenPlan, FoldedNodeThatReadsAnInput) {
  Sabotage plan(kResidual, {.allow = {Feature::kFold}});
  plan.profile().nodes[0].action = NodeAction::kFolded;
  plan.expect_refused("node 0 (Exp): it cannot be folded");
}

TEST(BrokenPlan, WorkspaceTooSmall) {
  Sabotage plan(kResidual, {.engine_json = R"({"operators": {"Neg": {"workspace_bytes": 100}}})"});
  plan.profile().nodes[2].workspace_bytes = 99;
  plan.expect_refused("needs a workspace of 100 bytes, and has 99");
}

TEST(BrokenRangedPlan, SlotThatFitsOnlyTheTopCorner) {
  Sabotage plan(R"((float[n] x) => (float[?] y, float[?] z) <int64[1] a = {-2}, int64[1] b = {3}> {
      y = Slice(x, a, b) z = Neg(x) })",
                {.dims = {"n=2..20"}});
  plan.slot("y").bytes = 0;
  plan.expect_caught("\"y\" needs 8 bytes", "8 bytes asked");
}

TEST(BrokenRangedPlan, InPlaceOverAnInputThatBroadcastsAtTheBottom) {
  Sabotage plan("(float[n] x, float[2] k) => (float[2] y) { a = Exp(x) y = Add(a, k) }",
                {.dims = {"n=1..2"}});
  plan.schema.features.add(Feature::kInplace);
  plan.share("y", "a", Sharing::kInPlace);
  plan.expect_refused("with n=1: at step 1, node 1 (Add) writes \"y\" over \"a\"");
}

TEST(BrokenRangedPlan, ConcatInPlaceStretchedToALargerBatch) {
  Sabotage plan(
      "(float[n, 64] x) => (float[?] y) { a = Exp(x) b = Neg(x) y = Concat <axis = 1> (a, b) }",
      {.dims = {"n=1..2"}, .reuse = false});
  plan.schema.features.add(Feature::kConcat);
  plan.slot("a").offset = plan.slot("y").offset;
  plan.profile().nodes[2].inputs_in_place = {0};
  plan.expect_caught("with n=2: at step 2, node 2 (Concat): \"a\" is not at its place",
                     "\"a\" is not at its place in \"y\"");
}

TEST(BrokenRangedPlan, SlotTooSmallOnlyWhereNoSampleFalls) {
  Sabotage plan(R"((float[n] x) => (float[?] y) <int64[1] m = {16001}, float[1] one = {1}> {
      s = Shape(x) r = Mod(s, m) y = Expand(one, r) })",
                {.dims = {"n=1..100000"}});
  plan.slot("y").bytes -= 4;
  plan.expect_refused("\"y\" needs 64000 bytes, and its slot has 63996");
}

TEST(BrokenRangedPlan, StoredFormulaThatInferenceContradicts) {
  Sabotage plan("(float[n] x) => (float[?] y) { y = Neg(x) }", {.dims = {"n=1..1000"}});
  internal::ProfileFormulas& formulas = plan.profile().formulas.emplace(plan.formulas);
  formulas.steps = {
      {.op = internal::FormulaOp::kDim}, {.value = 999}, {internal::FormulaOp::kMin, {0, 1}}};
  formulas.tensors[plan.id("y")].shape = {2};
  plan.expect_refused("with n=1000: \"y\" resolves to [999], but is [1000]");
}

TEST(Verifier, OperatorWhoseFormulaIsContradictedIsSampledInstead) {
  const ModelFile file("(float[n] x) => (float[?] y) { y = Neg(x) }");
  const DeviceResolvedMemSchema schema =
      must(plan_model(file.path(), {.dims = {"n=1..1000"}})).schema;
  const auto inference = must(inference_for_plan(schema, {file.path()}));
  std::vector<std::string> gaps;
  must(with_symbolic_shapes(
      inference, must(space_of(inference, schema, schema.profiles[0])), {},
      [&](const SymbolicShapes& symbolic) {
        // As if the rule for Neg were right only at the witness.
        auto& output = const_cast<TensorShape&>(symbolic.shapes.back());
        gaps.push_back(output.gap);
        if (!output.is_sampled()) output.formulas = {1000};
        return verify_profile(inference, symbolic, schema, schema.profiles[0], nullptr).status();
      }));
  EXPECT_EQ(gaps, (std::vector<std::string>{
                      "", "node 0 (Neg) has a formula that inference contradicts"}));
}

constexpr const char* kSwapped =
    "(float[64] a, float[64] b) => (float[64] c, float[64] d, float[64] y) { c = Exp(b) d = Exp(a) "
    "y = Add(b, c) }";

TEST(BrokenPlan, StateGivenUpOrOverwrittenWhileItIsNeeded) {
  Sabotage early(kSwapped, {.state = {"a=c", "b=d"}});
  early.profile().formulas = early.formulas;
  early.profile().states[1].last_read_step = 0;
  early.expect_caught("\"b\": it is given up after step 0", "\"b\" was overwritten");

  Sabotage in_place(kSwapped, {.state = {"a=c", "b=d"}});
  in_place.profile().states[0].is_in_place = true;
  in_place.expect_refused("\"c\" cannot be written over it");
}

TEST(BrokenPlan, StateThatTheNextRunCannotTake) {
  const ModelFile model(
      "(float[n] a, float[n] b, float[1] x) => (float[?] c, float[?] d) {"
      "c = Concat <axis = 0> (a, x) d = Concat <axis = 0> (b, x) }");
  DeviceResolvedMemSchema schema =
      must(plan_model(model.path(), {.dims = {"n=0..9"}, .state = {"a=c", "b=d"}})).schema;
  schema.profiles[0].states[1].token_axis = kNoAxis;
  EXPECT_TRUE(
      fails_with(verify_plan(model.path(), schema), "\"d\" cannot take its place in the next run"));
}

TEST(Run, AllZeroOrNanOutputsAreNoPass) {
  for (const char* op : {"Sub", "Div"}) {
    const ModelFile model(std::string("(float[8] x) => (float[8] y) { z = Sub(x, x) y = ") + op +
                          "(z, z) }");
    EXPECT_TRUE(fails_with(verify_by_running(model.path(), must(plan_model(model.path())).schema),
                           "proves nothing"));
  }
}

}  // namespace
}  // namespace memplan::test
