#pragma once

#include <string>
#include <vector>

#include <memplan/planner.h>

// Merges the string and typed forms of the planner's options.
namespace memplan {

// The dims of each profile; at least one.
absl::StatusOr<std::vector<std::vector<DimRange>>> profiles_of(const PlanOptions& options);

// As the plan file keeps them: "image=1,3,h,w,".
std::vector<std::string> input_shapes_of(const PlanOptions& options);

}  // namespace memplan
