#pragma once

#include <string>
#include <string_view>

#include <absl/container/flat_hash_map.h>

#include "planner/graph/slice.h"
#include "planner/shapes/call.h"

namespace memplan::shapes {

// Our own rule for an operator if there is one, and otherwise ONNX's.
Operator look_up_operator(const std::string& domain, const std::string& op, int opset);

// Tables keyed by qualified operator name; adding an operator is a row and a test.
template <typename Entry>
using OperatorTable = absl::flat_hash_map<std::string_view, Entry>;
const OperatorTable<Rule>& standard_rules();  // Where ONNX lacks a rule, loses ranks, or errs.
const OperatorTable<Rule>& control_flow_rules();
const OperatorTable<Rule>& contrib_rules();  // What ONNX Runtime's tools write.
const OperatorTable<Rule>& attention_rules();
const OperatorTable<Evaluator>& arithmetic_evaluators();
const OperatorTable<Evaluator>& movement_evaluators();

inline void like_input(Call& call) { call.set_like(0, 0); }

// ONNX's inference for the node's own operator.
void infer_with_library(Call& call);
// The first output that ONNX's `op` would give on `inputs` with this node's attributes.
Fact infer_as(Call& call, const char* op, const Facts& inputs);

Fact fact_from_type(const onnx::TypeProto& type, Interpreter& interpreter);

// What storing `value` in a tensor of that type gives; unknown where that is undefined.
Number round_to_type(Number value, DatumType dtype);

// A Slice on each axis of its input; `count` is kUnknownDim where it cannot be known.
absl::InlinedVector<SliceAxis, 5> resolve_slice(const Call& call);

}  // namespace memplan::shapes
