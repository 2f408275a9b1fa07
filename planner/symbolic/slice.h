#pragma once

#include <algorithm>
#include <cstdint>

#include "planner/symbolic/formula.h"

namespace memplan {

struct SliceAxis {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
};

// ONNX's Slice on one axis. Exporters write "to the end" as the extremes of int64.
inline SliceAxis slice_axis(std::int64_t dim, std::int64_t start, std::int64_t end,
                            std::int64_t step) {
  if (dim == 0) return {};
  step = std::clamp(step, -dim, dim);
  start = std::clamp<std::int64_t>(start < 0 ? start + dim : start, 0, step > 0 ? dim : dim - 1);
  // ONNX Runtime reads these two as "to the end" in either direction, which never gives less.
  if (step < 0 && (end == INT64_MAX || (end == INT32_MAX && dim <= end))) end = INT64_MIN;
  end = std::clamp<std::int64_t>(end < 0 ? end + dim : end, step > 0 ? 0 : -1,
                                 step > 0 ? dim : dim - 1);
  const std::int64_t distance = step > 0 ? end - start : start - end;
  return {start, step, distance <= 0 ? 0 : (distance - 1) / (step > 0 ? step : -step) + 1};
}

struct SliceFormulas {
  Formula start = 0;
  std::int64_t step = 1;
  Formula count;
};

// The same at every size. `step` is not 0.
SliceFormulas slice_formulas(Formula dim, Formula start, Formula end, std::int64_t step);

}  // namespace memplan
