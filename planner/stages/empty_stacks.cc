// ONNX does not say what shape a stacked output has after no trips. ONNX Runtime takes what static
// inference and the declarations tell of the body's output, with 0 for each size that is no
// constant there, and puts a 0 in front. So the same inference is run here, though it knows less
// than the planner does: a body's output of [n, 4] gives [0, 0, 4], and one without a rank [0].

#include "planner/stages/empty_stacks.h"

#include <algorithm>
#include <map>

#include <onnx/shape_inference/implementation.h>

#include "schema/onnx/constant_node.h"
#include "schema/onnx/expanded_model.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::stages {
namespace {

using Constants = std::map<std::string, onnx::NodeProto>;

// ONNX Runtime's inference sees the constants around a subgraph, and ONNX's own does not.
void hand_constants_down(onnx::GraphProto& graph, Constants& constants) {
  for (const onnx::TensorProto& tensor : graph.initializer())
    constants[tensor.name()] = constant_node(tensor.name(), tensor);
  for (const onnx::ValueInfoProto& input : graph.input()) constants.erase(input.name());
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (is_constant_node(node) && node.output_size() == 1) constants[node.output(0)] = node;
    const std::vector<std::string> reads = names_read_by(node);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (!attribute.has_g()) continue;
      NodeList& inner = *attribute.mutable_g()->mutable_node();
      const int own = inner.size();
      for (const std::string& name : reads) {
        if (constants.contains(name)) *inner.Add() = constants.at(name);
      }
      std::rotate(inner.pointer_begin(), inner.pointer_begin() + own, inner.pointer_end());
      hand_constants_down(*attribute.mutable_g(), constants);
    }
  }
}

void collect(const onnx::GraphProto& graph, EmptyStacks& stacks) {
  for (const onnx::NodeProto& node : graph.node()) {
    for_each_subgraph(node, [&](const onnx::GraphProto& inner) { collect(inner, stacks); });
    if (kind_of_instruction(node) != Instruction::Kind::kLoop) continue;
    const onnx::GraphProto* body = blocks_of(node).front();
    if (body == nullptr || body->output_size() != node.output_size() + 1) continue;
    for (int i = std::max(node.input_size() - 2, 0); i < node.output_size(); ++i) {
      std::vector<std::int64_t>& shape = stacks[node.output(i)] = {0};
      for (const auto& dim : body->output(i + 1).type().tensor_type().shape().dim())
        shape.push_back(std::max<std::int64_t>(dim.dim_value(), 0));
    }
  }
}

}  // namespace

EmptyStacks find_empty_stacks(onnx::ModelProto model) {
  Constants constants;
  hand_constants_down(*model.mutable_graph(), constants);
  try {
    onnx::shape_inference::InferShapes(model);
  } catch (const onnx::InferenceError&) {  // NOLINT(bugprone-empty-catch)
    // A stale declaration ends it early. ONNX Runtime then keeps what is declared too.
  }
  EmptyStacks stacks;
  collect(model.graph(), stacks);
  return stacks;
}

}  // namespace memplan::stages
