#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/assign/sharing_opportunities.h"
#include "planner/shapes/symbolic_shapes.h"

namespace memplan {

// What a profile is planned from.
struct SizeBounds {
  Shapes largest;
  std::vector<Opportunity> opportunities;  // By NodeId.
  std::string unproved_cause;              // Empty if no size rests on samples.
};

// Tensors without a formula get the largest size that samples show.
absl::StatusOr<SizeBounds> bound_sizes(const ShapeInference& inference,
                                       const SymbolicShapes& symbolic);

}  // namespace memplan
