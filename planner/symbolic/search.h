#pragma once

#include "planner/symbolic/domain.h"

// Branch and bound over a domain: a box is judged by intervals, and halved where that is not
// enough. Work is counted in steps evaluated, so results are the same on any machine.
//
// Only the conditions on a formula's own dims, and on those that limits tie to them, are taken into
// account. Leaving one out can only raise a bound.
namespace memplan {

struct Maximum {
  std::int64_t bound = 0;  // Proved. It equals `reached` unless the work ran out.
  std::int64_t reached = INT64_MIN;
  Point at;               // Where `reached` is; the witness in the dims that do not matter.
  std::int64_t work = 0;  // That it took.
};

// With `enough`, stops as soon as it is known whether the maximum is over that.
Maximum maximize(const Domain& domain, FormulaId goal, std::optional<std::int64_t> enough,
                 std::int64_t work);

// A point that meets the conditions, close to `point` and below it if there is one.
std::optional<Point> nearest_valid_point(const Domain& domain, Point point);

}  // namespace memplan
