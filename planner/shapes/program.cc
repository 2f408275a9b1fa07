#include "planner/shapes/program.h"

#include <algorithm>

#include <absl/strings/str_cat.h>
#include <onnx/defs/schema.h>

#include "planner/model/topological_order.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::shapes {
namespace {

using Opsets = absl::flat_hash_map<std::string, int>;

template <typename Imports>
Opsets opsets_of(const Imports& imports, Opsets inherited) {
  for (const onnx::OperatorSetIdProto& opset : imports) {
    inherited[canonical_domain(opset.domain())] =
        static_cast<int>(std::clamp<std::int64_t>(opset.version(), 0, INT32_MAX));
  }
  return inherited;
}

Fact shaped_constant(const onnx::TensorProto& values, ShapeView dims) {
  const auto dtype = static_cast<DatumType>(values.data_type());
  const absl::Status size =
      tensor_bytes(bit_width(dtype) == 0 ? DatumType::kUint8 : dtype, dims).status();
  if (!size.ok())
    throw Refusal(absl::StrCat("constant ", quote(values.name()), ": ", size.message()));
  if (dims.size() > kMaxRank)
    throw Refusal(absl::StrCat("constant ", quote(values.name()), " has a rank over ", kMaxRank));
  return tensor_fact(dtype, Dims(dims.begin(), dims.end()));
}

}  // namespace

Fact constant_fact(const onnx::TensorProto& tensor) {
  Fact fact = shaped_constant(tensor, tensor.dims());
  if (is_number_type(fact.dtype) && fact.count() <= kMaxValueCount) fact.constant = &tensor;
  return fact;
}

Fact constant_fact(const onnx::SparseTensorProto& tensor) {
  return shaped_constant(tensor.values(), tensor.dims());
}

class CompiledModel::Builder {
 public:
  Builder(CompiledModel& model, Opsets opsets, Builder* parent)
      : model_(model),
        opsets_(std::move(opsets)),
        parent_(parent),
        program_(*model.programs_.emplace_back(std::make_unique<Program>())) {}

  // The reader has resolved and sorted the top level already.
  void build_main(const onnx::GraphProto& proto, const Graph& graph) {
    const bool needs_names =
        std::ranges::any_of(graph.nodes, [](const Node& node) { return !node.subgraphs.empty(); });
    if (needs_names) {
      for (const TensorInfo& tensor : graph.tensors) define(tensor.name);
    }
    program_.slot_count = static_cast<Slot>(graph.tensors.size());
    Slot next = 0;
    for (const auto& tensor : proto.initializer())
      program_.constants.emplace_back(next++, constant_fact(tensor));
    for (const auto& tensor : proto.sparse_initializer())
      program_.constants.emplace_back(next++, constant_fact(tensor));
    for (const GraphInput& input : graph.inputs)
      program_.inputs.push_back(static_cast<Slot>(input.tensor));
    program_.steps.reserve(graph.nodes.size());
    for (const NodeId id : graph.file_order) {
      Step& step = program_.steps.emplace_back(make_step(proto.node(static_cast<int>(id)), id));
      step.inputs.assign(graph.nodes[id].inputs.begin(), graph.nodes[id].inputs.end());
      step.outputs.assign(graph.nodes[id].outputs.begin(), graph.nodes[id].outputs.end());
    }
  }

 private:
  const Program* build(const onnx::GraphProto& graph) {
    for (const auto& tensor : graph.initializer())
      program_.constants.emplace_back(define(tensor.name()), constant_fact(tensor));
    for (const auto& tensor : graph.sparse_initializer()) {
      program_.constants.emplace_back(define(tensor.values().name()), constant_fact(tensor));
    }
    for (const auto& input : graph.input()) {
      if (!slots_.contains(input.name())) program_.inputs.push_back(define(input.name()));
    }
    add_nodes(graph.node());
    for (const auto& output : graph.output()) program_.outputs.push_back(resolve(output.name()));
    return &program_;
  }

  const Program* build(const onnx::FunctionProto& function) {
    program_.function = &function;
    for (const std::string& input : function.input()) program_.inputs.push_back(define(input));
    add_nodes(function.node());
    for (const std::string& output : function.output()) program_.outputs.push_back(resolve(output));
    return &program_;
  }

  Slot define(std::string_view name) {
    const Slot slot = program_.slot_count++;
    if (!slots_.try_emplace(name, slot).second)
      throw Refusal(quote(name) + " is defined twice in a subgraph or function");
    return slot;
  }

  Slot resolve(std::string_view name) {
    if (const auto found = slots_.find(name); found != slots_.end()) return found->second;
    if (parent_ == nullptr)
      throw Refusal("a subgraph or function reads " + quote(name) + ", which is undefined");
    const Slot outer = parent_->resolve(name);
    return program_.captures.emplace_back(define(name), outer).first;
  }

  void add_nodes(const NodeList& nodes) {
    absl::flat_hash_map<Slot, NodeId> producers;
    for (int id = 0; id < nodes.size(); ++id) {
      for (const std::string& output : nodes[id].output()) {
        if (!output.empty()) producers[define(output)] = id;
      }
    }
    std::vector<Step> steps;
    std::vector<std::vector<NodeId>> needs(nodes.size());
    for (int id = 0; id < nodes.size(); ++id) {
      Step& step = steps.emplace_back(make_step(nodes[id], id));
      for (const std::string& name : nodes[id].input())
        step.inputs.push_back(name.empty() ? kNoSlot : resolve(name));
      for (const std::string& name : nodes[id].output())
        step.outputs.push_back(name.empty() ? kNoSlot : resolve(name));
      std::vector<Slot> reads(step.inputs.begin(), step.inputs.end());
      for (const auto& subgraph : step.subgraphs) {
        for (const auto& capture : subgraph.second->captures) reads.push_back(capture.second);
      }
      for (const Slot slot : reads) {
        if (const auto found = producers.find(slot); found != producers.end())
          needs[id].push_back(found->second);
      }
    }
    for (const NodeId id : topological_order(needs)) program_.steps.push_back(std::move(steps[id]));
    if (program_.steps.size() != steps.size()) throw Refusal("a subgraph or function has a cycle");
  }

  const Operator& operator_for(const onnx::NodeProto& node) {
    const std::string domain = canonical_domain(node.domain());
    const auto imported = opsets_.find(domain);
    // Files from before opsets existed mean the first.
    const int opset = imported == opsets_.end() ? 1 : imported->second;
    if (imported == opsets_.end() && domain.empty() && !opsets_.empty()) {
      throw Refusal("the model uses " + printable(node.op_type()) +
                    " but does not import ONNX's default opset");
    }
    const auto [entry, is_new] =
        model_.operators_.try_emplace(std::pair(qualified_op(node), opset));
    if (is_new) entry->second = model_.look_up_(domain, node.op_type(), opset);
    return entry->second;
  }

  Step make_step(const onnx::NodeProto& node, NodeId id) {
    Step step{&node, id, &operator_for(node)};
    const onnx::FunctionProto* function = model_.functions_.called_by(node);
    if (function != nullptr) {
      if (!model_.compiled_functions_.contains(function)) {
        const Program* body =
            Builder(model_, opsets_of(function->opset_import(), opsets_), nullptr).build(*function);
        model_.compiled_functions_[function] = body;
      }
      step.function = model_.compiled_functions_[function];
    } else if (step.op->schema != nullptr && !step.op->schema->Deprecated()) {
      // ONNX's inference functions count on this check.
      try {
        step.op->schema->Verify(node);
      } catch (const std::exception& error) {
        step.fits_its_schema = false;
        if (!step.op->is_newer_than_known)
          throw Refusal(describe_node(id, {node.name(), step.op->name}) +
                        " is malformed: " + printable(error.what()));
      }
    }
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g())
        step.subgraphs.emplace_back(attribute.name(),
                                    Builder(model_, opsets_, this).build(attribute.g()));
    }
    return step;
  }

  CompiledModel& model_;
  Opsets opsets_;
  Builder* parent_;
  Program& program_;
  absl::flat_hash_map<std::string_view, Slot> slots_;
};

CompiledModel::CompiledModel(const onnx::ModelProto& model, const Graph& graph,
                             LookUpOperator look_up)
    : look_up_(look_up), functions_(model) {
  Builder(*this, opsets_of(model.opset_import(), {}), nullptr).build_main(model.graph(), graph);
}

}  // namespace memplan::shapes
