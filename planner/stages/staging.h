#pragma once

#include <functional>

#include "planner/shapes/symbolic_shapes.h"

namespace memplan::stages {

// Plans one stage's model, with its outputs outside the arena.
using PlanStage = std::function<absl::StatusOr<DeviceResolvedMemSchema>(const ShapeInference&,
                                                                        const DimOptions&)>;

// Sets the profile's stages, blocks and values. `symbolic` has the whole model's shapes over it.
absl::Status add_stages(const ShapeInference& inference, const SymbolicShapes& symbolic,
                        const PlanStage& plan_stage, bool keeps_small_loops, Profile& profile);

}  // namespace memplan::stages
