#pragma once

#include <vector>

#include "schema/plan/formula_steps.h"

namespace memplan {

// Tightens the intervals of steps that depend on a single dim.
class Slopes {
 public:
  // Call it for each step in turn. `values` has this step's interval last, after the earlier ones'.
  Interval tighten(const FormulaStep& step, absl::Span<const Interval> values, Interval dim);

 private:
  using Wide = __int128;
  // The step is within slope * (dim - its low end) + [low, high]. All are in fixed point.
  struct Band {
    Wide slope = 0;
    Wide low = 0;
    Wide high = 0;
  };

  std::optional<Band> band_of(const FormulaStep& step, absl::Span<const Interval> values,
                              Wide width) const;

  std::vector<Band> bands_;  // By step.
};

}  // namespace memplan
