#pragma once

#include "planner/pipeline.h"

namespace memplan {

// Plans under `options.budget`. If the arena is larger, lowers the dim to maximize, or else says
// what would fit.
absl::StatusOr<PlanResult> plan_within_budget(const ShapeInference& inference,
                                              const ProfileDims& profiles,
                                              const PlanOptions& options);

}  // namespace memplan
