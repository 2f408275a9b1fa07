// The steps form a graph without duplicates. Each is bounded over the whole box as it is added, and
// refused if it could overflow or divide by zero there, so evaluating one later cannot fail.

#include "planner/symbolic/domain.h"

#include <algorithm>
#include <iterator>

namespace memplan {
namespace {

std::vector<Interval> box_of(const Point& point) {
  std::vector<Interval> box;
  box.reserve(point.size());
  for (const std::int64_t size : point) box.push_back({size, size});
  return box;
}

}  // namespace

DimSet united(const DimSet& a, const DimSet& b) {
  DimSet both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

bool overlap(const DimSet& a, const DimSet& b) { return united(a, b).size() < a.size() + b.size(); }

FormulaId Domain::add_dim(Interval range) {
  box_.push_back(range);
  witness_.push_back(range.high);
  witness_box_.push_back({range.high, range.high});
  return add_step({.op = FormulaOp::kDim, .value = std::ssize(box_) - 1});
}

FormulaId Domain::add_step(const FormulaStep& step) {
  const StepKey key{step.op, step.operands, step.value};
  if (const auto found = ids_.find(key); found != ids_.end()) return found->second;
  DimSet dims;
  if (step.op == FormulaOp::kDim) dims.push_back(static_cast<int>(step.value));
  int depth = 1;
  for (int i = 0; i < operand_count(step.op); ++i) {
    if (step.operands[i] == kNoFormula) return kNoFormula;
    dims = united(dims, dims_[step.operands[i]]);
    depth = std::max(depth, depths_[step.operands[i]] + 1);
  }
  const std::optional<Interval> bounds = bound_step(step, bounds_, box_);
  const bool is_full = steps_.size() >= kMaxFormulaSteps / 2 && operand_count(step.op) > 0;
  if (!bounds || depth > kMaxFormulaDepth || is_full) return kNoFormula;
  at_witness_.push_back(*bound_step(step, at_witness_, witness_box_));
  steps_.push_back(step);
  bounds_.push_back(*bounds);
  dims_.push_back(std::move(dims));
  depths_.push_back(depth);
  return ids_.emplace(key, static_cast<FormulaId>(steps_.size() - 1)).first->second;
}

void Domain::add_condition(Condition condition, bool is_limit) {
  conditions_.push_back(std::move(condition));
  is_limit_.push_back(is_limit);
}

std::vector<Condition> Domain::limits() const {
  std::vector<Condition> limits;
  for (std::size_t i = 0; i < conditions_.size(); ++i) {
    if (is_limit_[i]) limits.push_back(conditions_[i]);
  }
  return limits;
}

void Domain::set_witness(Point witness) {
  witness_ = std::move(witness);
  witness_box_ = box_of(witness_);
  at_witness_ = evaluate(witness_);
}

std::vector<Interval> Domain::evaluate(const Point& point) const {
  std::vector<Interval> values;
  bound_steps(steps_, box_of(point), values).IgnoreError();  // Nothing in the box can fail.
  return values;
}

const Condition* Domain::broken_condition(const Point& point, bool limits_only) const {
  if (conditions_.empty()) return nullptr;
  const std::vector<Interval> values = evaluate(point);
  for (std::size_t i = 0; i < conditions_.size(); ++i) {
    if (limits_only && !is_limit_[i]) continue;
    if (is_empty(intersection(values[conditions_[i].formula], conditions_[i].allowed)))
      return &conditions_[i];
  }
  return nullptr;
}

DimSet Domain::with_tied(DimSet dims, bool limits_only) const {
  for (std::size_t before = 0; before != dims.size();) {
    before = dims.size();
    for (std::size_t i = 0; i < conditions_.size(); ++i) {
      const DimSet& own = dims_[conditions_[i].formula];
      if ((is_limit_[i] || !limits_only) && overlap(own, dims)) dims = united(dims, own);
    }
  }
  return dims;
}

std::vector<FormulaStep> Domain::extract(const std::vector<FormulaId>& roots,
                                         absl::flat_hash_map<FormulaId, FormulaId>& new_ids) const {
  std::vector<FormulaStep> extracted;
  std::vector<FormulaId> stack(roots.rbegin(), roots.rend());
  while (!stack.empty()) {
    const FormulaId id = stack.back();
    if (new_ids.contains(id)) {
      stack.pop_back();
      continue;
    }
    FormulaStep step = steps_[id];
    const std::size_t waiting = stack.size();
    for (int i = 0; i < operand_count(step.op); ++i) {
      const auto found = new_ids.find(step.operands[i]);
      if (found == new_ids.end()) {
        stack.push_back(step.operands[i]);
      } else {
        step.operands[i] = found->second;
      }
    }
    if (stack.size() > waiting) continue;
    new_ids[id] = static_cast<FormulaId>(extracted.size());
    extracted.push_back(step);
  }
  return extracted;
}

}  // namespace memplan
