#pragma once

#include <string>
#include <vector>

#include "planner/shapes/shape_inference.h"

namespace memplan::running {

// Valid points such that any size in the ranges has one not far above it: the top corner first, and
// every combination of each dim's halvings. Dims of 0 and 1 have points of their own, since
// kernels treat them apart.
absl::StatusOr<std::vector<DimPoint>> size_grid(const ShapeInference& inference,
                                                const std::vector<std::string>& dims,
                                                const std::vector<std::string>& shapes);

}  // namespace memplan::running
