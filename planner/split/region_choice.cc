// Chooses the regions that bring the peak under a target at the least cost.
//
// Sweeps from every step and axis give the candidates: each is a stretch of the order, with an
// estimate for each count of pieces. The choice is a shortest path from the first step to the last.
// A step whose live bytes are under the target can be passed for nothing, and a candidate can be
// passed at the cost of its fewest pieces that meet the target. Regions therefore never overlap.
//
// With live bytes of 2, 9, 9 and 2 and a target of 5, the path must cover the middle steps, by one
// region or by two. The lowest target that has a path is found by bisection.

#include "planner/split/region_choice.h"

#include <algorithm>
#include <cmath>

namespace memplan::split {
namespace {

constexpr int kLongestRegion = 400;  // Longer stretches are covered by several.
constexpr double kPrecision = 0.01;

}  // namespace

RegionChoice::RegionChoice(ScheduledGraph& scheduled, double most_work) : scheduled_(scheduled) {
  for (const ScheduledGraph::Step& step : scheduled.steps()) peak_ = std::max(peak_, step.live);
  for (int last = 0; last < std::ssize(scheduled.steps()); ++last) {
    const Node& node = scheduled.graph().nodes[scheduled.steps()[last].node];
    if (scheduled.steps()[last].live_after >= peak_ || node.outputs.empty() ||
        node.outputs[0] == kNoTensor)
      continue;
    const std::optional<Dims>& dims = scheduled.shape(node.outputs[0]).dims;
    for (int axis = 0; dims && axis < std::ssize(*dims); ++axis)
      add_candidates(last, axis, most_work);
  }
}

void RegionChoice::add_candidates(int last_step, int axis, double most_work) {
  Bytes unsplit_peak = 0;
  for (Sweep sweep(scheduled_, last_step, axis);
       sweep.is_open() && last_step - sweep.first_step() < kLongestRegion;) {
    const bool has_joined = sweep.advance();
    if (sweep.least_extra_work() > most_work) return;
    const ScheduledGraph::Step& step = scheduled_.steps()[sweep.first_step()];
    unsplit_peak = std::max(unsplit_peak, step.live);
    if (!has_joined || scheduled_.assignment().roles.nodes[step.node].is_whole_view) continue;
    Candidate candidate{sweep.first_step(), last_step, axis};
    // More pieces are kept only if they lower the peak.
    auto to_beat = static_cast<double>(unsplit_peak);
    for (const Estimate& estimate : sweep.estimates()) {
      if (static_cast<double>(estimate.peak) > to_beat * (1 - kPrecision) ||
          estimate.extra_work > most_work)
        continue;
      candidate.estimates.push_back(estimate);
      to_beat = static_cast<double>(estimate.peak);
    }
    if (!candidate.estimates.empty()) candidates_.push_back(std::move(candidate));
  }
}

std::optional<std::vector<Pick>> RegionChoice::cheapest(Bytes peak, double work_weight) const {
  const int count = static_cast<int>(scheduled_.steps().size());
  std::vector<double> cost(count + 1, INFINITY);  // Of the steps before each.
  std::vector<std::optional<Pick>> ends_with(count + 1);
  cost[0] = 0;
  std::size_t next = 0;
  for (int step = 0; step < count; ++step) {
    if (scheduled_.steps()[step].live <= peak) cost[step + 1] = cost[step];
    for (; next < candidates_.size() && candidates_[next].last_step == step; ++next) {
      const Candidate& candidate = candidates_[next];
      const auto fewest =
          std::ranges::lower_bound(candidate.estimates, peak, std::greater(), &Estimate::peak);
      if (fewest == candidate.estimates.end()) continue;
      const double total =
          cost[candidate.first_step] + fewest->extra_work * work_weight + fewest->overhead;
      if (total >= cost[step + 1]) continue;
      cost[step + 1] = total;
      ends_with[step + 1] = Pick{next, *fewest};
    }
  }
  if (std::isinf(cost[count])) return std::nullopt;
  std::vector<Pick> picks;
  for (int end = count; end > 0;) {
    if (const std::optional<Pick>& pick = ends_with[end]) {
      picks.push_back(*pick);
      end = candidates_[pick->candidate].first_step;
    } else {
      --end;
    }
  }
  std::ranges::reverse(picks);
  return picks;
}

// If the fastest way repeats too much work, ever slower ways of avoiding that are tried.
std::optional<std::vector<Pick>> RegionChoice::under(Bytes peak, const Allowance& allowance) const {
  for (const double work_weight : {1.0, 8.0, 1000.0}) {
    std::optional<std::vector<Pick>> picks = cheapest(peak, work_weight);
    if (!picks) return std::nullopt;
    Allowance left = allowance;
    for (const Pick& pick : *picks) {
      left.work -= pick.estimate.extra_work;
      left.nodes -= pick.estimate.extra_nodes;
    }
    if (left.nodes < 0) return std::nullopt;
    if (left.work >= 0) return picks;
  }
  return std::nullopt;
}

Bytes RegionChoice::lowest_peak(const Allowance& allowance) const {
  Bytes too_low = 0;
  Bytes reached = peak_;
  while (static_cast<double>(reached - too_low) > static_cast<double>(reached) * kPrecision + 1) {
    const Bytes middle = (too_low + reached) / 2;
    if (under(middle, allowance)) {
      reached = middle;
    } else {
      too_low = middle;
    }
  }
  return reached;
}

Region RegionChoice::region_of(const Pick& pick) const {
  const Candidate& candidate = candidates_[pick.candidate];
  Sweep sweep(scheduled_, candidate.last_step, candidate.axis);
  while (sweep.first_step() > candidate.first_step) sweep.advance();
  return sweep.region(pick.estimate.pieces);
}

void RegionChoice::rule_out(const Pick& pick) {
  const Candidate& failed = candidates_[pick.candidate];
  for (Candidate& other : absl::MakeSpan(candidates_).subspan(pick.candidate)) {
    if (other.last_step != failed.last_step || other.axis != failed.axis) return;
    other.estimates.clear();
  }
}

}  // namespace memplan::split
