#pragma once

#include "planner/shapes/call.h"

// The bridge to ONNX's own operator schemas and their inference functions.
namespace memplan::shapes {

// ONNX's inference for the node's own operator.
void infer_with_onnx(Call& call);

Fact fact_from_type(const onnx::TypeProto& type, Interpreter& interpreter);
const onnx::TypeProto* sequence_type_of(const Fact& member, Interpreter& interpreter);

}  // namespace memplan::shapes
