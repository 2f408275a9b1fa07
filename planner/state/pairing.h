#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/graph/graph.h"

namespace memplan {

// Each pattern is INPUT=OUTPUT, where a `*` in both stands for the same text.
absl::StatusOr<std::vector<StatePair>> pair_states(const Graph& graph,
                                                   const std::vector<std::string>& patterns);

}  // namespace memplan
