// The splitter's estimates and its choice of regions, on graphs small enough to work out by hand.

#include "planner/operators/table.h"
#include "planner/split/region_choice.h"
#include "planner/split/trial_plan.h"
#include "tests/support/models.h"

namespace memplan::test {
namespace {

using split::Allowance;
using split::Estimate;
using split::RegionChoice;
using split::Sweep;

constexpr Bytes kKiB = 1024;
constexpr Allowance kAnything{.work = INFINITY, .nodes = INFINITY};

class SplitGraph {
 public:
  explicit SplitGraph(const std::string& text) : file_(text) {
    ShapeInference inference =
        must(ShapeInference::create(must(read_model({file_.path()})), "", false, look_up_operator));
    plan_ = must(split::TrialPlan::run(std::move(inference), settings_));
  }

  split::ScheduledGraph& scheduled() { return *must(plan_->scheduled()); }

  // The sweep from the last step, as far back as it goes.
  Sweep longest_sweep(int axis) {
    Sweep sweep(scheduled(), static_cast<int>(scheduled().steps().size()) - 1, axis);
    while (sweep.is_open()) sweep.advance();
    return sweep;
  }

  // By their outputs, from the first to the last.
  std::string members_of(const split::Region& region) {
    const Graph& graph = scheduled().graph();
    std::string names;
    for (const split::Region::Member& member : region.members)
      names.insert(0, graph.tensors[graph.nodes[member.node].outputs[0]].name);
    return names;
  }

 private:
  ModelFile file_;
  split::PlanSettings settings_{.profiles = {DimOptions()}, .rules = {.alignment = 256}};
  std::unique_ptr<split::TrialPlan> plan_;
};

Estimate estimate_for(const Sweep& sweep, int pieces) {
  const std::vector<Estimate> estimates = sweep.estimates();
  return estimates.at(std::ranges::find(estimates, pieces, &Estimate::pieces) - estimates.begin());
}

// x and y have 1 KiB, and a and b have 256 KiB each.
constexpr const char* kWide = R"((float[256, 1] x, float[1, 256] w) => (float[256, 1] y) {
  a = MatMul(x, w)  b = Relu(a)  y = ReduceMax <keepdims = 1> (b, one) })";

std::string with_axis(std::string graph) {
  return graph.insert(graph.find('{'), "<int64[1] one = {1}> ");
}

TEST(Sweep, PiecesOfIndependentRowsHoldTheirShareAndRepeatNoWork) {
  SplitGraph graph(with_axis(kWide));
  const Sweep sweep = graph.longest_sweep(/*axis=*/0);
  EXPECT_EQ(graph.members_of(sweep.region(4)), "aby");
  const Estimate quarters = estimate_for(sweep, 4);
  EXPECT_GE(quarters.peak, 128 * kKiB);
  EXPECT_LE(quarters.peak, 130 * kKiB);
  EXPECT_EQ(quarters.extra_work, 0);
  EXPECT_GT(estimate_for(sweep, 8).overhead, quarters.overhead);
}

TEST(Sweep, NodeThatNeedsTheWholeAxisRunsBeforeThePieces) {
  SplitGraph graph(with_axis(R"((float[256, 256] x) => (float[256, 1] y) {
    a = Softmax <axis = 0> (x)  b = Relu(a)  y = ReduceMax(b, one) })"));
  const Sweep sweep = graph.longest_sweep(/*axis=*/0);
  EXPECT_EQ(graph.members_of(sweep.region(4)), "by");
  EXPECT_GE(estimate_for(sweep, 64).peak, 256 * kKiB);  // All of a.
}

TEST(Sweep, WindowMakesTheNodesBeforeItRepeatItsOverlap) {
  SplitGraph graph(R"((float[1, 1, 64, 64] x, float[8, 1, 1, 1] v, float[1, 8, 3, 3] w) =>
    (float[1, 1, 64, 64] y) { a = Conv(x, v)  y = Conv <pads = [1, 1, 1, 1]> (a, w) })");
  const Sweep sweep = graph.longest_sweep(/*axis=*/2);
  EXPECT_EQ(graph.members_of(sweep.region(4)), "ay");
  // At each of 3 cuts, 2 rows of a: 64 columns of 8 channels, with one multiply-add each.
  EXPECT_EQ(estimate_for(sweep, 4).extra_work, 3 * 2 * 64 * 8);
}

TEST(RegionChoice, TakesTheFewestPiecesThatMeetThePeak) {
  SplitGraph graph(with_axis(kWide));
  const RegionChoice choice(graph.scheduled(), INFINITY);
  EXPECT_TRUE(choice.under(512 * kKiB, kAnything).value().empty());
  const std::vector<split::Pick> picks = choice.under(130 * kKiB, kAnything).value();
  ASSERT_EQ(picks.size(), 1);
  EXPECT_EQ(graph.members_of(choice.region_of(picks[0])), "aby");
  EXPECT_EQ(picks[0].estimate.pieces, 4);
  EXPECT_FALSE(choice.under(kKiB, kAnything));
  EXPECT_FALSE(choice.under(130 * kKiB, {.work = INFINITY, .nodes = 5}));
}

TEST(RegionChoice, PeaksOnBothSidesOfAWholeNodeGetARegionEach) {
  SplitGraph graph(with_axis(R"((float[256, 1] x, float[1, 256] w) => (float[256, 1] y) {
    a = MatMul(x, w)  b = ReduceMax(a, one)  c = Softmax <axis = 0> (b)
    d = MatMul(c, w)  y = ReduceMax(d, one) })"));
  RegionChoice choice(graph.scheduled(), INFINITY);
  const std::vector<split::Pick> picks = choice.under(70 * kKiB, kAnything).value();
  ASSERT_EQ(picks.size(), 2);
  EXPECT_EQ(graph.members_of(choice.region_of(picks[0])), "ab");
  EXPECT_EQ(graph.members_of(choice.region_of(picks[1])), "dy");

  const Bytes lowest = choice.lowest_peak(kAnything);
  EXPECT_LT(lowest, 8 * kKiB);
  EXPECT_TRUE(choice.under(lowest, kAnything));
  choice.rule_out(picks[1]);
  EXPECT_FALSE(choice.under(70 * kKiB, kAnything));
}

}  // namespace
}  // namespace memplan::test
