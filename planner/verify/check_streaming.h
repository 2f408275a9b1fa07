#pragma once

#include "planner/shapes/collect_shapes.h"
#include "planner/verify/liveness.h"

namespace memplan::verify {

// OK if each streamed weight is whole in its place whenever it is read.
absl::Status check_streaming(const Graph& graph, const Shapes& shapes, const Liveness& liveness,
                             const Profile& profile);

}  // namespace memplan::verify
