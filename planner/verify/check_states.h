#pragma once

#include <absl/status/status.h>

#include "planner/verify/liveness.h"

namespace memplan::verify {

// Names the first pair whose input is given up or overwritten while it is needed, or whose output
// is not a valid input of the next run. `shapes` are those of a point, or of a whole range.
absl::Status check_states(const Graph& graph, const Shapes& shapes, const Liveness& liveness,
                          const Profile& profile);

}  // namespace memplan::verify
