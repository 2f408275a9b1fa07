#pragma once

#include <vector>

#include "planner/shapes/interpreter.h"

namespace memplan {

// The top level's facts, by TensorId, as plain values. Throws InvalidModel.
Shapes collect_shapes(const Graph& graph, const shapes::Program& program,
                      const std::vector<shapes::Fact*>& facts, shapes::Interpreter& interpreter);

}  // namespace memplan
