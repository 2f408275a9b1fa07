#include "planner/split/saved_subgraphs.h"

#include <map>
#include <set>
#include <string>

namespace memplan::split {
namespace {

// A subgraph's initializers are saved first as they were and then as they are to be. Deeper down,
// a Constant is saved both as a node and as an initializer.
bool drop_stale_initializers(onnx::GraphProto& graph) {
  std::set<std::string> defined;
  for (const onnx::NodeProto& node : graph.node())
    defined.insert(node.output().begin(), node.output().end());
  auto& initializers = *graph.mutable_initializer();
  const int count = initializers.size();
  for (int i = count - 1; i >= 0; --i) {
    if (!defined.insert(initializers[i].name()).second) initializers.DeleteSubrange(i, 1);
  }
  return initializers.size() < count;
}

// `scope` maps each name of the graphs around this one to what it is called now. The casts that are
// put around float16 nodes are named after their tensor, also where a subgraph captures that.
bool repair(onnx::GraphProto& graph, std::map<std::string, std::string> scope) {
  bool has_changed = drop_stale_initializers(graph);
  for (const onnx::ValueInfoProto& input : graph.input()) scope[input.name()] = input.name();
  for (const onnx::TensorProto& tensor : graph.initializer()) scope[tensor.name()] = tensor.name();
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) {
      const auto [entry, is_new] = scope.try_emplace(output, output);
      if (is_new || output.empty()) continue;
      entry->second += "/inner";
      has_changed = true;
    }
  }
  const auto rename = [&](std::string& name) {
    if (const auto found = scope.find(name); found != scope.end()) name = found->second;
  };
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (std::string& name : *node.mutable_input()) rename(name);
    for (std::string& name : *node.mutable_output()) rename(name);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) has_changed |= repair(*attribute.mutable_g(), scope);
    }
  }
  for (auto* list : {graph.mutable_output(), graph.mutable_value_info()}) {
    for (onnx::ValueInfoProto& info : *list) rename(*info.mutable_name());
  }
  return has_changed;
}

}  // namespace

bool repair_saved_subgraphs(onnx::GraphProto& graph) { return repair(graph, {}); }

}  // namespace memplan::split
