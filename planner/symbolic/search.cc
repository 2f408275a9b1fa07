// Branch and bound over boxes of dims.
//
// Interval arithmetic gives an upper bound of the goal in a box, and the box's top corner gives a
// value that is reached. The box with the highest bound is halved, until no bound is above the best
// value. If the work runs out first, the highest bound that is left is the answer: loose, but true.
//
// For n * (10 - n) over 1..9, the whole box has the bound 81. Its halves 1..5 and 6..9 have 45 and
// 36, and the corner n = 5 reaches 25. Halving goes on until no box has a bound above 25.

#include "planner/symbolic/search.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "planner/symbolic/slopes.h"

namespace memplan {
namespace {

constexpr std::int64_t kWorkToFindAPoint = 2'000'000;
constexpr std::int64_t kWidestWithoutSlopes = 1024;  // Such a range is soon gone through.

using Box = std::vector<Interval>;

Box corner(Box box, std::int64_t Interval::* end) {
  for (Interval& dim : box) dim = {dim.*end, dim.*end};
  return box;
}

bool is_single(const Box& box) { return std::ranges::all_of(box, is_point); }

// Sizes are mostly products, so the dim to halve is the widest by ratio. Lower half first.
std::array<Box, 2> halves(const Box& box) {
  const auto relative_width = [](Interval dim) {
    return static_cast<double>(dim.high - dim.low) / static_cast<double>(dim.low + 1);
  };
  const std::size_t widest = std::ranges::max_element(box, {}, relative_width) - box.begin();
  const std::int64_t middle = box[widest].low + (box[widest].high - box[widest].low) / 2;
  std::array<Box, 2> parts = {box, box};
  parts[0][widest].high = middle;
  parts[1][widest].low = middle + 1;
  return parts;
}

// The part of a domain that concerns some of its dims.
class Problem {
 public:
  Problem(const Domain& domain, FormulaId goal, DimSet dims) : dims_(std::move(dims)) {
    std::vector<FormulaId> roots = {goal};
    std::vector<const Condition*> conditions;
    for (const Condition& condition : domain.conditions()) {
      if (!std::ranges::includes(dims_, domain.dims_of(condition.formula))) continue;
      conditions.push_back(&condition);
      roots.push_back(condition.formula);
    }
    absl::flat_hash_map<FormulaId, FormulaId> ids;
    steps_ = domain.extract(roots, ids);
    goal_ = ids[goal];
    for (FormulaStep& step : steps_) {
      if (step.op == FormulaOp::kDim)
        step.value = std::ranges::find(dims_, step.value) - dims_.begin();
    }
    values_.resize(steps_.size());
    const Interval range = dims_.size() == 1 ? domain.box()[dims_.front()] : Interval();
    if (range.high - range.low > kWidestWithoutSlopes) slopes_.emplace();
    allowed_.assign(steps_.size(), {INT64_MIN, INT64_MAX});
    for (const Condition* condition : conditions) {
      Interval& allowed = allowed_[ids[condition->formula]];
      allowed = intersection(allowed, condition->allowed);
    }
  }

  std::int64_t work() const { return work_; }

  Box part_of(const Box& whole) const {
    Box box;
    for (const int dim : dims_) box.push_back(whole[dim]);
    return box;
  }
  Box part_of(const Point& point) const {
    Box box;
    for (const int dim : dims_) box.push_back({point[dim], point[dim]});
    return box;
  }
  void write(const Box& single, Point& point) const {
    for (std::size_t i = 0; i < dims_.size(); ++i) point[dims_[i]] = single[i].low;
  }

  // The goal's values at the valid points of `box`; nothing if it has none. A condition also
  // narrows every step that is computed from its own.
  std::optional<Interval> bound(const Box& box) {
    work_ += std::ssize(steps_) + std::ssize(box) + 8;
    for (std::size_t id = 0; id < steps_.size(); ++id) {
      values_[id] = intersection(*bound_step(steps_[id], values_, box), allowed_[id]);
      if (slopes_ && !is_empty(values_[id]) && !is_point(box.front()))
        values_[id] =
            slopes_->tighten(steps_[id], absl::MakeConstSpan(values_).first(id + 1), box.front());
      if (is_empty(values_[id])) return std::nullopt;
    }
    return values_[goal_];
  }

  // Depth first, towards the top or the bottom.
  std::optional<Box> find_point(const Box& box, bool prefers_top) {
    std::vector<Box> open = {box};
    while (!open.empty() && work_ < kWorkToFindAPoint) {
      Box next = std::move(open.back());
      open.pop_back();
      if (!bound(next)) continue;
      Box end = corner(next, prefers_top ? &Interval::high : &Interval::low);
      if (bound(end)) return end;
      std::array<Box, 2> parts = halves(next);
      if (!prefers_top) std::ranges::reverse(parts);
      std::ranges::move(parts, std::back_inserter(open));
    }
    return std::nullopt;
  }

 private:
  DimSet dims_;
  std::vector<FormulaStep> steps_;
  std::vector<Interval> allowed_;
  std::vector<Interval> values_;
  std::optional<Slopes> slopes_;
  FormulaId goal_ = 0;
  std::int64_t work_ = 0;
};

}  // namespace

Maximum maximize(const Domain& domain, FormulaId goal, std::optional<std::int64_t> enough,
                 std::int64_t work) {
  Problem problem(domain, goal, domain.with_tied(domain.dims_of(goal), /*limits_only=*/true));
  Maximum maximum{.at = domain.witness()};
  const auto try_point = [&](const Box& single) {
    const std::optional<Interval> value = problem.bound(single);
    if (!value || value->high <= maximum.reached) return;
    maximum.reached = value->high;
    problem.write(single, maximum.at);
  };
  const auto settled = [&] { return std::max(maximum.reached, enough.value_or(INT64_MIN)); };
  std::multimap<std::int64_t, Box> open;  // By upper bound; among equals, the newest is last.
  const auto add_box = [&](const Box& box) {
    const std::optional<Interval> values = problem.bound(box);
    if (!values || values->high <= settled()) return;
    try_point(corner(box, &Interval::high));
    if (!is_single(box)) open.emplace(values->high, box);
  };

  try_point(problem.part_of(domain.witness()));
  const Box whole = problem.part_of(domain.box());
  try_point(corner(whole, &Interval::low));
  add_box(whole);
  while (!open.empty() && open.rbegin()->first > settled() && problem.work() < work) {
    if (enough && maximum.reached > *enough) break;
    const auto highest = open.extract(std::prev(open.end()));
    for (const Box& half : halves(highest.mapped())) add_box(half);
  }
  maximum.bound = open.empty() ? settled() : std::max(settled(), open.rbegin()->first);
  maximum.work = problem.work();
  return maximum;
}

std::optional<Point> nearest_valid_point(const Domain& domain, Point point) {
  // Each round mends all the conditions on one group of dims, and touches no other.
  while (const Condition* broken = domain.broken_condition(point)) {
    Problem problem(domain, broken->formula,
                    domain.with_tied(domain.dims_of(broken->formula), /*limits_only=*/false));
    const Box whole = problem.part_of(domain.box());
    Box below = problem.part_of(point);
    Box above = below;
    for (std::size_t i = 0; i < whole.size(); ++i) {
      below[i].low = whole[i].low;
      above[i].high = whole[i].high;
    }
    std::optional<Box> found = problem.find_point(below, /*prefers_top=*/true);
    if (!found) found = problem.find_point(above, /*prefers_top=*/false);
    if (!found) found = problem.find_point(whole, /*prefers_top=*/true);
    if (!found) return std::nullopt;
    problem.write(*found, point);
  }
  return point;
}

}  // namespace memplan
