#pragma once

#include <functional>

#include "planner/infer/shape_inference.h"

namespace memplan {

// Calls `visit` with the shapes at each sampled point where the model is valid, top corner first.
// An invalid top corner is an error.
absl::Status for_each_valid_point(
    const Graph& graph, const ShapeInference& inference, const DimSpace& space,
    const std::function<absl::Status(const DimPoint&, Shapes)>& visit);

}  // namespace memplan
