#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/assign/sharing_opportunities.h"
#include "planner/infer/study.h"

namespace memplan {

// What a profile is planned from.
struct Survey {
  Shapes largest;
  std::vector<Opportunity> opportunities;  // By NodeId.
  std::string unproved_cause;              // Empty if no size rests on samples.
};

// Tensors without a formula get the largest size that samples show.
absl::StatusOr<Survey> survey_profile(const Subject& subject, const Study& study);

}  // namespace memplan
