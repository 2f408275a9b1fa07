#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/model/graph.h"

namespace memplan {

bool is_state_input(const std::string& name, const std::vector<std::string>& patterns);

// Each pattern is INPUT=OUTPUT, where a `*` in both stands for the same text.
absl::StatusOr<std::vector<StatePair>> pair_states(const Graph& graph,
                                                   const std::vector<std::string>& patterns);

}  // namespace memplan
