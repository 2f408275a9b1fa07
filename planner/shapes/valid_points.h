#pragma once

#include <functional>

#include "planner/model/sampling.h"
#include "planner/shapes/symbolic_shapes.h"

namespace memplan {

using PointVisitor = std::function<absl::Status(const DimPoint&, const Shapes&)>;

struct PointsSeen {
  std::int64_t count = 0;
  bool is_exhaustive = false;
};

// Runs ordinary inference, which uses no formula, at points of a profile where the
// model is valid, the witness first. A sample at which it is invalid gives way to a valid point
// near it, so sparse ones are found too.
absl::StatusOr<PointsSeen> for_each_valid_point(const ShapeInference& inference,
                                                const SymbolicShapes& symbolic, Sampling sampling,
                                                const PointVisitor& visit);

}  // namespace memplan
