#include "tools/execute/kernels.h"

#include <algorithm>
#include <cstring>

#include <absl/strings/str_cat.h>

#include "planner/read/proto_walk.h"
#include "tools/execute/seeded_data.h"

namespace memplan::execute {
namespace {

// Later versions add nothing that the CPU kernels use, and ONNX Runtime refuses what it has not
// heard of.
constexpr std::int64_t kNewestIrVersion = 10;

void add_input(onnx::GraphProto& graph, const std::string& name, const Value& value) {
  onnx::ValueInfoProto& input = *graph.add_input();
  input.set_name(name);
  *input.mutable_type() = value.type;
}

// So that a node draws the same numbers alone as in the whole model.
void seed_random_draws(onnx::NodeProto& node) {
  const bool is_dropout = node.op_type() == "Dropout" && node.input_size() > 2;
  if ((is_dropout || is_random_op(node.op_type())) &&
      std::ranges::count(node.attribute(), "seed", &onnx::AttributeProto::name) == 0) {
    onnx::AttributeProto& seed = *node.add_attribute();
    seed.set_name("seed");
    seed.set_type(is_dropout ? onnx::AttributeProto::INT : onnx::AttributeProto::FLOAT);
    if (is_dropout) {
      seed.set_i(1);
    } else {
      seed.set_f(1);
    }
  }
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g())
      std::ranges::for_each(*attribute.mutable_g()->mutable_node(), seed_random_draws);
  }
}

Value dense_constant(const onnx::TensorProto& tensor, const ModelSource& source) {
  const std::string bytes = constant_bytes(tensor, source);
  Value value = allocate_tensor(static_cast<DatumType>(tensor.data_type()), tensor.dims());
  if (!bytes.empty()) std::memcpy(value.data(), bytes.data(), bytes.size());
  return value;
}

}  // namespace

Kernels::Kernels(const Model& model) : model_(model), constants_(model.graph.tensors.size()) {
  shell_.set_ir_version(kNewestIrVersion);
  *shell_.mutable_opset_import() = model.proto->opset_import();
  *shell_.mutable_functions() = model.proto->functions();
  for (onnx::FunctionProto& function : *shell_.mutable_functions()) {
    for (onnx::NodeProto& node : *function.mutable_node()) {
      embed_constants(node, model.source);
      seed_random_draws(node);
    }
  }
  shell_.mutable_graph()->set_name("memplan");
  load_initializers();
}

// Strings and sparse tensors are left for ONNX Runtime to unpack.
void Kernels::load_initializers() {
  const auto unpacked = [&](const auto& fill) {
    onnx::ModelProto holder = shell_;
    holder.mutable_graph()->add_output()->set_name("out");
    onnx::NodeProto& identity = *holder.mutable_graph()->add_node();
    identity.set_op_type("Identity");
    identity.add_input(fill(*holder.mutable_graph()));
    identity.add_output("out");
    std::vector<Value> outputs(1);
    Session(holder).run({}, outputs);
    return outputs[0];
  };
  TensorId id = 0;
  for (const onnx::TensorProto& tensor : model_.proto->graph().initializer()) {
    constants_[id++] = tensor.data_type() != onnx::TensorProto::STRING
                           ? dense_constant(tensor, model_.source)
                           : unpacked([&](onnx::GraphProto& graph) {
                               onnx::TensorProto& copy = *graph.add_initializer();
                               copy = tensor;
                               embed_constant(copy, model_.source);
                               return tensor.name();
                             });
  }
  for (const onnx::SparseTensorProto& tensor : model_.proto->graph().sparse_initializer()) {
    constants_[id++] = unpacked([&](onnx::GraphProto& graph) {
      onnx::SparseTensorProto& copy = *graph.add_sparse_initializer() = tensor;
      embed_constant(*copy.mutable_values(), model_.source);
      embed_constant(*copy.mutable_indices(), model_.source);
      return tensor.values().name();
    });
  }
}

onnx::NodeProto Kernels::prepared(NodeId id) const {
  onnx::NodeProto node = model_.proto->graph().node(static_cast<int>(id));
  node.clear_name();
  node.clear_doc_string();
  node.clear_metadata_props();
  embed_constants(node, model_.source);
  seed_random_draws(node);
  return node;
}

std::vector<Value> Kernels::run_node(NodeId id, const Values& values, std::vector<Value> outputs) {
  const Node& node = model_.graph.nodes[id];
  const onnx::NodeProto& original = model_.proto->graph().node(static_cast<int>(id));
  if (node.op == "Constant" && original.attribute_size() == 1 &&
      bit_width(static_cast<DatumType>(original.attribute(0).t().data_type())) > 0) {
    return {dense_constant(original.attribute(0).t(), model_.source)};
  }

  // Numbered names make equal nodes equal; subgraphs, though, capture by name.
  std::vector<TensorId> tensors;
  const auto name_of = [&](TensorId tensor) {
    if (tensor == kNoTensor) return std::string();
    return node.subgraphs.empty()
               ? absl::StrCat("t", std::ranges::find(tensors, tensor) - tensors.begin())
               : model_.graph.tensors[tensor].name;
  };
  onnx::GraphProto graph = shell_.graph();
  std::vector<const Value*> inputs;
  node.for_each_read([&](TensorId tensor) {
    if (std::ranges::count(tensors, tensor) > 0) return;
    tensors.push_back(tensor);
    inputs.push_back(&values[tensor]);
    add_input(graph, name_of(tensor), values[tensor]);
  });
  node.for_each_output([&](TensorId tensor) {
    tensors.push_back(tensor);
    graph.add_output()->set_name(name_of(tensor));
  });
  onnx::NodeProto& proto = *graph.add_node() = prepared(id);
  for (int i = 0; i < proto.input_size(); ++i) proto.set_input(i, name_of(node.inputs[i]));
  for (int i = 0; i < proto.output_size(); ++i) proto.set_output(i, name_of(node.outputs[i]));

  outputs.resize(graph.output_size());
  if (outputs.empty()) return outputs;
  const std::string key = graph.SerializeAsString();
  if (!sessions_.contains(key)) {
    onnx::ModelProto single = shell_;
    *single.mutable_graph() = std::move(graph);
    sessions_.try_emplace(key, single);
  }
  sessions_.at(key).run(inputs, outputs);
  // A fresh session starts its random draws over.
  if (!node.is_deterministic) sessions_.erase(key);
  return outputs;
}

// The weights go in as inputs, so they are neither copied nor held to protobuf's 2 GiB.
Values Kernels::run_whole(const Values& values) const {
  const Graph& graph = model_.graph;
  onnx::ModelProto whole = shell_;
  std::vector<const Value*> inputs;
  std::vector<TensorId> output_ids;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    const TensorInfo& tensor = graph.tensors[id];
    if (tensor.origin != TensorOrigin::kNodeOutput) {
      inputs.push_back(&values[id]);
      add_input(*whole.mutable_graph(), tensor.name, values[id]);
    } else if (tensor.is_graph_output) {
      output_ids.push_back(id);
      whole.mutable_graph()->add_output()->set_name(tensor.name);
    }
  }
  for (const NodeId id : graph.file_order) *whole.mutable_graph()->add_node() = prepared(id);
  std::vector<Value> outputs(output_ids.size());
  if (!outputs.empty()) Session(whole).run(inputs, outputs);
  Values results(graph.tensors.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) results[output_ids[i]] = outputs[i];
  return results;
}

}  // namespace memplan::execute
