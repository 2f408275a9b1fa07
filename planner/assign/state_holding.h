#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "planner/shapes/symbolic_shapes.h"

namespace memplan {

// How each of the graph's pairs is held under a profile that is otherwise complete.
absl::StatusOr<std::vector<StatePair>> hold_states(const Graph& graph,
                                                   const SymbolicShapes& symbolic,
                                                   const Shapes& shapes, const Profile& profile);

// Whether every axis along which the state grows can be 0, as it is on the first run.
bool can_start_empty(const std::vector<StatePair>& pairs, const Shapes& shapes);

}  // namespace memplan
