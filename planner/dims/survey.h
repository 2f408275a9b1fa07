#pragma once

#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/dims/dim_space.h"
#include "planner/shapes/shape_inference.h"
#include "planner/sharing/opportunities.h"

namespace memplan {

// Calls `visit` with the shapes at each sampled point where the model is valid, top corner first.
// An invalid top corner is an error.
absl::Status for_each_valid_point(
    const Graph& graph, const ShapeInference& inference, const DimSpace& space,
    const std::function<absl::Status(const DimPoint&, Shapes)>& visit);

// What holds across a whole profile.
struct Survey {
  std::vector<DimRange> dims;  // With the sizes that expressions reach.
  Shapes largest;
  std::vector<Opportunity> opportunities;  // By NodeId.
  std::vector<std::string> warnings;
};

absl::StatusOr<Survey> survey_profile(const Graph& graph, const ShapeInference& inference,
                                      const DimSpace& space);

}  // namespace memplan
