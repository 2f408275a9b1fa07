#pragma once

#include <absl/status/statusor.h>

#include "planner/symbolic/domain.h"
#include "planner/verify/liveness.h"

namespace memplan::verify {

// OK if the plan was made for this graph.
absl::Status check_identity(const Graph& graph, const DeviceResolvedMemSchema& schema);

// What could be neither proved nor refused outright.
struct UnprovedClaim {
  std::string about;
  std::optional<Point> worst_point;  // Where the formulas say that it fails.
};

// Steps through a profile, keeping track of who last wrote each byte of the arena, and names the
// first tensor that is undersized, misplaced or overwritten while needed.
//
// `shapes` may be those of one point, which leave nothing unproved, or those of a whole range. Each
// tensor then takes all the bytes that it ever can, and sharing must be proved at every valid size.
absl::StatusOr<std::vector<UnprovedClaim>> check_profile(const Graph& graph, const Shapes& shapes,
                                                         const Liveness& liveness,
                                                         const FeatureSet& features,
                                                         const Profile& profile);

}  // namespace memplan::verify
