#pragma once

#include "planner/shapes/call.h"

// The bridge to ONNX's own operator schemas and their inference functions.
namespace memplan::shapes {

// ONNX's inference for the node's own operator.
void infer_with_library(Call& call);
// The first output that ONNX's `op` would give on `inputs` with this node's attributes.
Fact infer_as(Call& call, const char* op, const Facts& inputs);

Fact fact_from_type(const onnx::TypeProto& type, Interpreter& interpreter);
const onnx::TypeProto* sequence_type_of(const Fact& member, Interpreter& interpreter);

}  // namespace memplan::shapes
