#include "planner/split/unfuse.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <onnx/defs/parser.h>

#include "planner/operators/unfused_attention.h"

namespace memplan::split {

absl::StatusOr<onnx::ModelProto> unfuse_attention(const Model& model, const Shapes& shapes) {
  onnx::ModelProto proto = *model.proto;
  proto.mutable_graph()->clear_node();
  for (const NodeId id : model.graph.file_order) {
    const onnx::NodeProto& fused = model.proto->graph().node(static_cast<int>(id));
    const std::optional<std::string> text = unfused_attention(model, shapes, id);
    if (!text) {
      *proto.mutable_graph()->add_node() = fused;
      continue;
    }
    onnx::NodeList nodes;
    const auto parsed = onnx::OnnxParser::Parse(nodes, ("{" + *text + "}").c_str());
    if (!parsed.IsOK()) return absl::InternalError("unfused attention: " + parsed.ErrorMessage());
    const auto in_graph = [&](absl::string_view name) {
      int input = 0;
      if (name.starts_with("in") && absl::SimpleAtoi(name.substr(2), &input))
        return fused.input(input);
      return name == "out" ? fused.output(0) : absl::StrCat(fused.output(0), " unfused/", name);
    };
    for (onnx::NodeProto& node : nodes) {
      for (std::string& name : *node.mutable_input()) name = in_graph(name);
      for (std::string& name : *node.mutable_output()) name = in_graph(name);
      *proto.mutable_graph()->add_node() = std::move(node);
    }
  }
  return proto;
}

}  // namespace memplan::split
