#pragma once

#include <string>

#include "planner/shapes/program.h"

namespace memplan::shapes {

inline constexpr int kNewestOpset = 29;

// The operator's row, with ONNX's inference where the row has no rule.
Operator look_up_operator(const std::string& domain, const std::string& op, int opset);

}  // namespace memplan::shapes
