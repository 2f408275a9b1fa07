#pragma once

#include <string>

#include <absl/container/flat_hash_map.h>
#include <onnx/onnx_pb.h>

namespace memplan {

using NodeList = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

inline std::string canonical_domain(const std::string& domain) {
  return domain == "ai.onnx" ? "" : domain;
}

inline std::string qualified_op(const std::string& domain, const std::string& op) {
  return canonical_domain(domain).empty() ? op : domain + ":" + op;
}

inline std::string qualified_op(const onnx::NodeProto& node) {
  return qualified_op(node.domain(), node.op_type());
}

template <typename Visit>
void for_each_subgraph(const onnx::NodeProto& node, const Visit& visit) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) visit(attribute.g());
    for (const onnx::GraphProto& graph : attribute.graphs()) visit(graph);
  }
}

// With those of its subgraphs, at any depth.
template <typename Visit>
void for_each_node(const NodeList& nodes, const Visit& visit) {
  for (const onnx::NodeProto& node : nodes) {
    visit(node);
    for_each_subgraph(node,
                      [&](const onnx::GraphProto& graph) { for_each_node(graph.node(), visit); });
  }
}

template <typename Visit>
void for_each_node(const onnx::ModelProto& model, const Visit& visit) {
  for_each_node(model.graph().node(), visit);
  for (const onnx::FunctionProto& function : model.functions())
    for_each_node(function.node(), visit);
}

// A model's own functions.
class FunctionTable {
 public:
  explicit FunctionTable(const onnx::ModelProto& model) {
    for (const onnx::FunctionProto& function : model.functions()) {
      functions_[qualified_op(function.domain(), function.name()) + '\0' + function.overload()] =
          &function;
    }
  }

  const onnx::FunctionProto* called_by(const onnx::NodeProto& node) const {
    if (functions_.empty()) return nullptr;
    const auto found = functions_.find(qualified_op(node) + '\0' + node.overload());
    return found == functions_.end() ? nullptr : found->second;
  }

 private:
  absl::flat_hash_map<std::string, const onnx::FunctionProto*> functions_;
};

inline bool is_constant_node(const onnx::NodeProto& node) { return node.op_type() == "Constant"; }
inline bool has_branches(const onnx::NodeProto& node) { return qualified_op(node) == "If"; }

inline bool is_training_dropout(const onnx::NodeProto& node) {
  return node.op_type().ends_with("Dropout") && node.input_size() > 2;
}

// Operators that draw random numbers whatever their inputs. Dropout does so only when training.
inline bool is_random_op(const std::string& op) {
  return op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial";
}

}  // namespace memplan
