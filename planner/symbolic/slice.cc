#include "planner/symbolic/slice.h"

namespace memplan {

SliceFormulas slice_formulas(Formula dim, Formula start, Formula end, std::int64_t step) {
  if (!dim.is_known()) return {};
  const std::int64_t reach = std::clamp<std::int64_t>(dim.bounds().high, 0, INT64_MAX - 1) + 1;
  const auto position = [&](Formula index, Formula lowest, Formula highest) {
    if (index.is_constant()) index = std::clamp(index.constant(), -reach, reach);
    const Formula is_from_back = less(index, 0);
    return min(max(choose(is_from_back, index + dim, index), lowest), highest);
  };
  step = std::clamp(step, -reach, reach);
  if (step > 0) {
    const Formula first = position(start, 0, dim);
    return {first, step, max(ceil_divide(position(end, 0, dim) - first, step), 0)};
  }
  if (end == INT64_MAX || (end == INT32_MAX && reach - 1 <= INT32_MAX)) end = INT64_MIN;
  const Formula first = position(start, 0, dim - 1);
  return {first, step, max(ceil_divide(first - position(end, -1, dim - 1), -step), 0)};
}

}  // namespace memplan
