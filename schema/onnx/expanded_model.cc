#include "schema/onnx/expanded_model.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/inline_functions.h"
#include "schema/onnx/proto_walk.h"

namespace memplan {
namespace {

using NameSet = absl::flat_hash_set<std::string>;

void add_free_names(const onnx::GraphProto& graph, std::vector<std::string>& names) {
  NameSet own;
  for (const auto& input : graph.input()) own.insert(input.name());
  for (const auto& tensor : graph.initializer()) own.insert(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) own.insert(tensor.values().name());
  for (const auto& node : graph.node()) own.insert(node.output().begin(), node.output().end());
  for (const auto& node : graph.node()) {
    std::ranges::copy_if(names_read_by(node), std::back_inserter(names),
                         [&](const std::string& name) { return !own.contains(name); });
  }
  for (const auto& output : graph.output()) {
    if (!own.contains(output.name())) names.push_back(output.name());
  }
}

}  // namespace

bool is_control_flow(const onnx::NodeProto& node) {
  const std::string op = qualified_op(node);
  return op == "If" || op == "Loop" || op == "Scan";
}

std::optional<Instruction::Kind> kind_of_instruction(const onnx::NodeProto& node) {
  using enum Instruction::Kind;
  const std::string op = qualified_op(node);
  if (node.input().empty()) return std::nullopt;
  if (op == "If") return kIf;
  if (op == "Loop") return kLoop;
  if (op == "Scan") return kScan;
  if (op == "ConcatFromSequence") return kConcatFromSequence;
  if (op == "SequenceInsert" && node.input_size() == 2) return kAppend;
  return std::nullopt;
}

std::vector<std::string> names_read_by(const onnx::NodeProto& node) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  for_each_subgraph(node, [&](const onnx::GraphProto& graph) { add_free_names(graph, names); });
  NameSet seen = {""};
  std::erase_if(names, [&](const std::string& name) { return !seen.insert(name).second; });
  return names;
}

std::vector<std::string> formal_inputs_of(const onnx::GraphProto& graph) {
  std::vector<std::string> names;
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (std::ranges::count(graph.initializer(), input.name(), &onnx::TensorProto::name) == 0)
      names.push_back(input.name());
  }
  return names;
}

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, absl::string_view name) {
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

std::vector<const onnx::GraphProto*> blocks_of(const onnx::NodeProto& node) {
  const auto graph = [&](const char* name) {
    const onnx::AttributeProto* attribute = find_attribute(node, name);
    return attribute != nullptr && attribute->has_g() ? &attribute->g() : nullptr;
  };
  if (!is_control_flow(node)) return {};
  if (node.op_type() == "If") return {graph("then_branch"), graph("else_branch")};
  return {graph("body")};
}

absl::StatusOr<std::unique_ptr<ExpandedModel>> ExpandedModel::of(const onnx::ModelProto& model) {
  std::unique_ptr<ExpandedModel> made(new ExpandedModel());
  MEMPLAN_ASSIGN_OR_RETURN(made->proto_, inline_functions(model));
  made->index(made->proto_.graph());
  for (const onnx::ValueInfoProto& input : made->proto_.graph().input())
    made->graph_inputs_[input.name()] = &input;
  return made;
}

void ExpandedModel::index(const onnx::GraphProto& graph) {
  for (const auto& tensor : graph.initializer()) initializers_[tensor.name()] = &tensor;
  for (const auto& tensor : graph.sparse_initializer())
    sparse_initializers_[tensor.values().name()] = &tensor;
  for (const auto* list : {&graph.input(), &graph.output(), &graph.value_info()}) {
    for (const onnx::ValueInfoProto& info : *list) {
      if (info.type().value_case() != onnx::TypeProto::VALUE_NOT_SET)
        declared_.try_emplace(info.name(), &info);
    }
  }
  for (const onnx::NodeProto& node : graph.node()) {
    for (const std::string& output : node.output()) {
      if (!output.empty()) producers_[output] = &node;
    }
    if (is_control_flow(node))
      for_each_subgraph(node, [&](const onnx::GraphProto& inner) { index(inner); });
  }
}

const onnx::NodeProto* ExpandedModel::producer_of(const std::string& name) const {
  const auto found = producers_.find(name);
  return found != producers_.end() ? found->second : nullptr;
}

bool ExpandedModel::is_initializer(const std::string& name) const {
  return initializers_.contains(name) || sparse_initializers_.contains(name);
}

// Declared shapes go stale, so only the type is ever taken from the model.
void ExpandedModel::declare(const StageValue& value, onnx::ValueInfoProto& info) const {
  info.set_name(value.name);
  if (value.dtype == DatumType::kUndefined) {
    const auto declared = declared_.find(value.name);
    if (declared == declared_.end()) return;
    *info.mutable_type() = declared->second->type();
    if (info.type().has_tensor_type()) info.mutable_type()->mutable_tensor_type()->clear_shape();
    return;
  }
  onnx::TypeProto& type = value.is_sequence
                              ? *info.mutable_type()->mutable_sequence_type()->mutable_elem_type()
                              : *info.mutable_type();
  type.mutable_tensor_type()->set_elem_type(static_cast<int>(value.dtype));
  if (!value.shape) return;
  onnx::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (const std::int64_t size : *value.shape) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (size != kUnknownDim) dim.set_dim_value(size);
  }
}

// One that is an input too stays so, since a request may replace it.
absl::Status ExpandedModel::add_initializer(const std::string& name,
                                            onnx::GraphProto& graph) const {
  if (const auto sparse = sparse_initializers_.find(name); sparse != sparse_initializers_.end()) {
    *graph.add_sparse_initializer() = *sparse->second;
    return absl::OkStatus();
  }
  const auto dense = initializers_.find(name);
  if (dense == initializers_.end())
    return refused("a stage reads ", quote(name), ", which is not among its inputs");
  *graph.add_initializer() = *dense->second;
  if (const auto input = graph_inputs_.find(name); input != graph_inputs_.end())
    *graph.add_input() = *input->second;
  return absl::OkStatus();
}

absl::StatusOr<onnx::ModelProto> ExpandedModel::extract(
    const std::vector<const onnx::NodeProto*>& nodes, const std::vector<StageValue>& inputs,
    const std::vector<std::string>& outputs) const {
  onnx::ModelProto model;
  model.set_ir_version(proto_.ir_version());
  *model.mutable_opset_import() = proto_.opset_import();
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("stage");
  NameSet defined;
  for (const StageValue& input : inputs) {
    declare(input, *graph.add_input());
    if (!graph.input().rbegin()->has_type())
      return refused("the type of ", quote(input.name), " is not known");
    defined.insert(input.name);
  }
  std::vector<std::string> read;
  for (const onnx::NodeProto* node : nodes) {
    *graph.add_node() = *node;
    std::ranges::move(names_read_by(*node), std::back_inserter(read));
    for (const std::string& output : node->output()) {
      defined.insert(output);
      if (declared_.contains(output)) declare({output}, *graph.add_value_info());
    }
  }
  for (const std::string& output : outputs) {
    declare({output}, *graph.add_output());
    read.push_back(output);
  }
  for (const std::string& name : read) {
    if (defined.insert(name).second) MEMPLAN_RETURN_IF_ERROR(add_initializer(name, graph));
  }
  return model;
}

absl::StatusOr<onnx::ModelProto> ExpandedModel::extract(const Profile& profile,
                                                        const Instruction& run) const {
  const DeviceResolvedMemSchema& plan = profile.stages[run.stage].plan;
  std::vector<const onnx::NodeProto*> nodes;
  for (const NodeInfo& node : plan.nodes) {
    const auto output =
        std::ranges::find_if(node.outputs, [](TensorId id) { return id != kNoTensor; });
    nodes.push_back(output != node.outputs.end() ? producer_of(plan.tensors[*output].name)
                                                 : nullptr);
    if (nodes.back() == nullptr) return refused("a stage has a node that the model lacks");
  }
  std::vector<StageValue> inputs;
  std::vector<std::string> outputs;
  inputs.reserve(run.inputs.size());
  outputs.reserve(run.outputs.size());
  for (const ValueId id : run.inputs) inputs.push_back(profile.values[id]);
  for (const ValueId id : run.outputs) outputs.push_back(profile.values[id].name);
  return extract(nodes, inputs, outputs);
}

}  // namespace memplan
