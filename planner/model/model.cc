#include "planner/model/model.h"

#include <algorithm>
#include <iterator>
#include <string_view>

#include <absl/container/flat_hash_set.h>
#include <onnx/defs/schema.h>

#include "planner/model/topological_order.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/fingerprint.h"
#include "schema/onnx/proto_walk.h"
#include "schema/onnx/weightless_parser.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

// What some nodes amount to with their subgraphs and function calls expanded.
struct Extent {
  std::int64_t nodes = 0;
  int nesting = 0;
  bool is_deterministic = true;
  std::int64_t tensors = 0;  // That the nodes compute.
};

class ExtentMeter {
 public:
  explicit ExtentMeter(const onnx::ModelProto& model) : functions_(model) {}

  absl::StatusOr<Extent> measure(const onnx::NodeProto& node, int depth) {
    const onnx::FunctionProto* function = functions_.called_by(node);
    const bool is_known = function != nullptr || canonical_domain(node.domain()).empty() ||
                          node.domain() == "com.microsoft" ||
                          node.domain() == "com.microsoft.nchwc" || node.domain() == "ai.onnx.ml";
    const bool may_train = is_training_dropout(node);
    Extent extent{1, 0, is_known && !may_train && !is_random_op(node.op_type())};
    if (!is_constant_node(node)) extent.tensors = tensors_of(node);
    std::vector<const NodeList*> bodies;
    for_each_subgraph(node,
                      [&](const onnx::GraphProto& graph) { bodies.push_back(&graph.node()); });
    if (function != nullptr) bodies.push_back(&function->node());
    for (const NodeList* body : bodies) {
      MEMPLAN_ASSIGN_OR_RETURN(Extent inner, measure(*body, depth + 1));
      ++inner.nesting;
      // What a branch or a function gives is the node's own output.
      if (has_branches(node) || function != nullptr)
        inner.tensors = std::max<std::int64_t>(inner.tensors - node.output_size(), 0);
      MEMPLAN_RETURN_IF_ERROR(add(inner, extent));
    }
    return extent;
  }

  static absl::Status add(const Extent& part, Extent& total) {
    total = {total.nodes + part.nodes, std::max(total.nesting, part.nesting),
             total.is_deterministic && part.is_deterministic, total.tensors + part.tensors};
    if (total.nodes > kMaxNodes)
      return invalid("the model has over ", kMaxNodes, " nodes with its functions expanded");
    return total.nesting > kMaxNesting ? too_deep() : absl::OkStatus();
  }

  static std::int64_t tensors_of(const onnx::NodeProto& node) {
    return node.output_size() - std::ranges::count(node.output(), "");
  }

 private:
  static absl::Status too_deep() {
    return invalid("subgraphs and functions nest over ", kMaxNesting,
                   " deep, or a function calls itself");
  }

  absl::StatusOr<Extent> measure(const NodeList& nodes, int depth) {
    if (depth > kMaxNesting) return too_deep();
    if (const auto known = measured_.find(&nodes); known != measured_.end()) return known->second;
    Extent total;
    for (const onnx::NodeProto& node : nodes) {
      MEMPLAN_ASSIGN_OR_RETURN(const Extent part, measure(node, depth));
      MEMPLAN_RETURN_IF_ERROR(add(part, total));
    }
    measured_[&nodes] = total;
    return total;
  }

  FunctionTable functions_;
  absl::flat_hash_map<const NodeList*, Extent> measured_;
};

Scope scope_of(const onnx::GraphProto& graph) {
  Scope scope;
  for (const auto& input : graph.input()) scope.defines.push_back(input.name());
  for (const auto& tensor : graph.initializer()) scope.defines.push_back(tensor.name());
  for (const auto& tensor : graph.sparse_initializer())
    scope.defines.push_back(tensor.values().name());
  for (const auto& output : graph.output()) scope.reads.push_back(output.name());
  for (const onnx::NodeProto& node : graph.node()) {
    scope.defines.insert(scope.defines.end(), node.output().begin(), node.output().end());
    scope.reads.insert(scope.reads.end(), node.input().begin(), node.input().end());
    for_each_subgraph(
        node, [&](const onnx::GraphProto& inner) { scope.children.push_back(scope_of(inner)); });
  }
  return scope;
}

std::vector<std::string_view> free_names(const Scope& scope) {
  std::vector<std::string_view> names(scope.reads.begin(), scope.reads.end());
  for (const Scope& child : scope.children)
    std::ranges::copy(free_names(child), std::back_inserter(names));
  const absl::flat_hash_set<std::string_view> own(scope.defines.begin(), scope.defines.end());
  std::erase_if(names, [&](std::string_view name) { return name.empty() || own.contains(name); });
  return names;
}

GraphInput declared_input(TensorId tensor, const onnx::TypeProto& type) {
  GraphInput input{tensor, type.has_tensor_type()};
  if (!type.tensor_type().has_shape()) return input;
  input.shape.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    input.shape->push_back(
        {dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : kUnknownDim,
         dim.dim_param()});
  }
  return input;
}

class GraphBuilder {
 public:
  absl::StatusOr<Graph> build(const onnx::ModelProto& model) {
    const onnx::GraphProto& proto = model.graph();
    MEMPLAN_RETURN_IF_ERROR(define_sources(proto));
    ExtentMeter meter(model);
    Extent total;
    graph_.nodes.reserve(proto.node_size());
    for (const onnx::NodeProto& node : proto.node()) {
      MEMPLAN_ASSIGN_OR_RETURN(const Extent extent, meter.measure(node, 0));
      MEMPLAN_RETURN_IF_ERROR(ExtentMeter::add(extent, total));
      MEMPLAN_RETURN_IF_ERROR(define_node(node, extent.is_deterministic));
      graph_.nodes.back().inner_tensors =
          std::max<std::int64_t>(extent.tensors - ExtentMeter::tensors_of(node), 0);
      graph_.inner_tensors += graph_.nodes.back().inner_tensors;
    }
    graph_.inner_nodes = total.nodes - proto.node_size();
    for (int id = 0; id < proto.node_size(); ++id)
      MEMPLAN_RETURN_IF_ERROR(connect(id, proto.node(id)));
    for (const auto& output : proto.output()) {
      const auto found = ids_.find(output.name());
      if (found == ids_.end())
        return invalid("graph output ", quote(output.name()), " is undefined");
      graph_.tensors[found->second].is_graph_output = true;
    }
    MEMPLAN_RETURN_IF_ERROR(sort_nodes());
    return std::move(graph_);
  }

  std::vector<GraphInput> overridable;

 private:
  absl::StatusOr<TensorId> define(const std::string& name, TensorOrigin origin,
                                  NodeId producer = kNoNode) {
    if (name.empty()) return invalid("a graph input or initializer has no name");
    const TensorId id = std::ssize(graph_.tensors);
    if (!ids_.try_emplace(name, id).second)
      return invalid("tensor ", quote(name), " is defined twice");
    graph_.tensors.push_back({name, origin});
    graph_.producers.push_back(producer);
    return id;
  }

  absl::Status define_sources(const onnx::GraphProto& proto) {
    ids_.reserve(proto.node_size() + proto.initializer_size());
    for (const auto& tensor : proto.initializer()) {
      MEMPLAN_RETURN_IF_ERROR(define(tensor.name(), TensorOrigin::kInitializer).status());
    }
    for (const auto& tensor : proto.sparse_initializer()) {
      MEMPLAN_RETURN_IF_ERROR(define(tensor.values().name(), TensorOrigin::kInitializer).status());
    }
    for (const auto& input : proto.input()) {
      const auto known = ids_.find(input.name());
      if (known != ids_.end() &&
          graph_.tensors[known->second].origin == TensorOrigin::kInitializer) {
        overridable.push_back(declared_input(known->second, input.type()));
        continue;
      }
      MEMPLAN_ASSIGN_OR_RETURN(const TensorId id, define(input.name(), TensorOrigin::kGraphInput));
      graph_.inputs.push_back(declared_input(id, input.type()));
    }
    return absl::OkStatus();
  }

  absl::Status define_node(const onnx::NodeProto& proto, bool is_deterministic) {
    const NodeId id = std::ssize(graph_.nodes);
    Node& node = graph_.nodes.emplace_back();
    node.name = proto.name();
    node.op = qualified_op(proto);
    node.is_deterministic = is_deterministic;
    node.is_custom = !proto.domain().starts_with("com.microsoft") &&
                     onnx::OpSchemaRegistry::Schema(proto.op_type(),
                                                    canonical_domain(proto.domain())) == nullptr;
    for (const std::string& name : proto.output()) {
      TensorId output = kNoTensor;
      if (!name.empty()) {
        MEMPLAN_ASSIGN_OR_RETURN(output, define(name, TensorOrigin::kNodeOutput, id));
      }
      node.outputs.push_back(output);
    }
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      if (attribute.type() == onnx::AttributeProto::INT)
        node.int_attributes.push_back({attribute.name(), {attribute.i()}});
      if (attribute.type() == onnx::AttributeProto::INTS) {
        node.int_attributes.push_back(
            {attribute.name(), {attribute.ints().begin(), attribute.ints().end()}});
      }
    }
    for_each_subgraph(
        proto, [&](const onnx::GraphProto& graph) { node.subgraphs.push_back(scope_of(graph)); });
    return absl::OkStatus();
  }

  absl::Status connect(NodeId id, const onnx::NodeProto& proto) {
    Node& node = graph_.nodes[id];
    const auto append = [&](std::string_view name, std::vector<TensorId>& tensors) {
      const auto found = ids_.find(name);
      if (!name.empty() && found == ids_.end()) {
        return invalid(describe_node(id, node), " reads ", quote(name), ", which is undefined");
      }
      tensors.push_back(name.empty() ? kNoTensor : found->second);
      return absl::OkStatus();
    };
    for (const std::string& name : proto.input())
      MEMPLAN_RETURN_IF_ERROR(append(name, node.inputs));
    for (const Scope& scope : node.subgraphs) {
      for (const std::string_view name : free_names(scope))
        MEMPLAN_RETURN_IF_ERROR(append(name, node.captures));
    }
    std::ranges::sort(node.captures);
    node.captures.erase(std::ranges::unique(node.captures).begin(), node.captures.end());
    return absl::OkStatus();
  }

  absl::Status sort_nodes() {
    std::vector<std::vector<NodeId>> needs(graph_.nodes.size());
    for (std::size_t id = 0; id < needs.size(); ++id) {
      graph_.nodes[id].for_each_read([&](TensorId tensor) {
        if (graph_.producers[tensor] != kNoNode) needs[id].push_back(graph_.producers[tensor]);
      });
    }
    graph_.file_order = topological_order(needs);
    if (graph_.file_order.size() == needs.size()) return absl::OkStatus();
    // Walking back through stuck nodes must come round to one on the cycle itself.
    std::vector<bool> stuck(needs.size(), true);
    for (const NodeId id : graph_.file_order) stuck[id] = false;
    std::vector<bool> visited(needs.size());
    NodeId id = std::find(stuck.begin(), stuck.end(), true) - stuck.begin();
    while (!visited[id]) {
      visited[id] = true;
      id = *std::ranges::find_if(needs[id], [&](NodeId needed) -> bool { return stuck[needed]; });
    }
    return invalid("the graph has a cycle through ", describe_node(id, graph_.nodes[id]));
  }

  Graph graph_;
  absl::flat_hash_map<std::string_view, TensorId> ids_;
};

}  // namespace

absl::StatusOr<Model> read_model(const ModelSource& source) {
  const auto arena = std::make_shared<google::protobuf::Arena>();
  onnx::ModelProto& proto = *google::protobuf::Arena::Create<onnx::ModelProto>(arena.get());
  MEMPLAN_RETURN_IF_ERROR(parse_without_weights(source, proto));
  return model_of({arena, &proto}, source);
}

absl::StatusOr<Model> model_of(std::shared_ptr<const onnx::ModelProto> proto,
                               const ModelSource& source) {
  GraphBuilder builder;
  MEMPLAN_ASSIGN_OR_RETURN(Graph graph, builder.build(*proto));
  // Before version 4, every initializer had to be listed as an input.
  if (proto->ir_version() < 4) builder.overridable.clear();
  graph.fingerprint = fingerprint_of(*proto, source);
  return Model{source, std::move(proto), std::move(graph), std::move(builder.overridable)};
}

absl::StatusOr<Model> model_of_stage(onnx::ModelProto proto, const ModelSource& source) {
  MEMPLAN_ASSIGN_OR_RETURN(Model model,
                           model_of(std::make_shared<onnx::ModelProto>(std::move(proto)), source));
  for (GraphInput& input : model.graph.inputs) input.is_tensor &= input.shape.has_value();
  model.is_stage = true;
  return model;
}

void override_initializers(Model& model, absl::FunctionRef<bool(const GraphInput&)> is_chosen) {
  std::vector<GraphInput> kept;
  for (GraphInput& input : model.overridable) {
    const bool becomes_input = is_chosen(input);
    if (becomes_input) model.graph.tensors[input.tensor].origin = TensorOrigin::kGraphInput;
    std::vector<GraphInput>& list = becomes_input ? model.graph.inputs : kept;
    list.push_back(std::move(input));
  }
  model.overridable = std::move(kept);
}

}  // namespace memplan
