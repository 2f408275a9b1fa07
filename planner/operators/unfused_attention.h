#pragma once

#include <optional>
#include <string>

#include "planner/model/model.h"

namespace memplan {

// A fused attention node as standard nodes in ONNX's text syntax, which read `in0`, `in1` and so on
// and write `out`. They give the same result, and keep the scores in a tensor that can be split.
// Nothing for any other node, or for a form of attention that is not known to be equal.
std::optional<std::string> unfused_attention(const Model& model, const Shapes& shapes, NodeId id);

}  // namespace memplan
