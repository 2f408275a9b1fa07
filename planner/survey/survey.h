#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/dims/dim_space.h"
#include "planner/infer/shape_inference.h"
#include "planner/sharing/opportunities.h"

namespace memplan {

// What holds across a whole profile.
struct Survey {
  std::vector<DimRange> dims;  // With the sizes that expressions reach.
  Shapes largest;
  std::vector<Opportunity> opportunities;  // By NodeId.
  std::vector<std::string> warnings;
};

absl::StatusOr<Survey> survey_profile(const Graph& graph, const ShapeInference& inference,
                                      const DimSpace& space);

// Names the first tensor that has no size.
absl::Status refuse_dynamic(const Graph& graph, const Shapes& shapes);

}  // namespace memplan
