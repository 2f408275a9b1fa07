#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include "schema/plan/formula_steps.h"

namespace memplan {

using Point = std::vector<std::int64_t>;     // A size for each dim of a domain.
using DimSet = absl::InlinedVector<int, 4>;  // Sorted.

DimSet united(const DimSet& a, const DimSet& b);
bool overlap(const DimSet& a, const DimSet& b);

// A box of dims, cut down by conditions, and the steps that are computed from those dims. No step
// overflows or divides by zero anywhere in the box.
class Domain {
 public:
  // The witness has the new dim at its top.
  FormulaId add_dim(Interval range);
  // Equal steps get one id. kNoFormula if the step could fail, or nests too deeply.
  FormulaId add_step(const FormulaStep& step);
  // A limit is part of the profile; any other condition comes from the model.
  void add_condition(Condition condition, bool is_limit);
  // A point that meets every condition.
  void set_witness(Point witness);

  const std::vector<Interval>& box() const { return box_; }
  const std::vector<Condition>& conditions() const { return conditions_; }
  std::vector<Condition> limits() const;
  const std::vector<FormulaStep>& steps() const { return steps_; }
  const Point& witness() const { return witness_; }
  Interval bounds(FormulaId id) const { return bounds_[id]; }  // Over the whole box.
  std::int64_t at_witness(FormulaId id) const { return at_witness_[id].low; }
  const DimSet& dims_of(FormulaId id) const { return dims_[id]; }

  std::vector<Interval> evaluate(const Point& point) const;  // Every step.
  // Null if the point meets them all.
  const Condition* broken_condition(const Point& point, bool limits_only = false) const;
  // With the dims that limits, or any conditions, tie to them.
  DimSet with_tied(DimSet dims, bool limits_only) const;

  // The steps that `roots` need, in order. `new_ids` maps each to its place among them.
  std::vector<FormulaStep> extract(const std::vector<FormulaId>& roots,
                                   absl::flat_hash_map<FormulaId, FormulaId>& new_ids) const;

 private:
  using StepKey = std::tuple<FormulaOp, std::array<FormulaId, 3>, std::int64_t>;

  std::vector<Interval> box_;
  Point witness_;
  std::vector<Interval> witness_box_;
  std::vector<Condition> conditions_;
  std::vector<bool> is_limit_;
  absl::flat_hash_map<StepKey, FormulaId> ids_;
  // By step.
  std::vector<FormulaStep> steps_;
  std::vector<Interval> bounds_;
  std::vector<Interval> at_witness_;
  std::vector<DimSet> dims_;
  std::vector<int> depths_;
};

}  // namespace memplan
