#pragma once

#include <absl/status/status.h>

#include "planner/verify/liveness.h"

namespace memplan::verify {

// OK if the plan was made for this graph.
absl::Status check_identity(const Graph& graph, const DeviceResolvedMemSchema& schema);

// Steps through a profile at one choice of dims, keeping track of who last wrote each byte of the
// arena, and names the first tensor that is undersized, misplaced or overwritten while needed.
absl::Status check_profile(const Graph& graph, const Shapes& shapes, const Liveness& liveness,
                           const FeatureSet& features, const Profile& profile);

}  // namespace memplan::verify
