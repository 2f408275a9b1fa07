#include "planner/infer/shape_inference.h"

#include <algorithm>

#include "planner/operators/sharing_traits.h"
#include "planner/operators/table.h"
#include "planner/shapes/interpreter.h"
#include "planner/shapes/library.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/describe.h"

namespace memplan {
namespace {

using shapes::Call;
using shapes::Fact;

// Fills in what inference left unknown, and never overrides it.
void apply_hint(const TensorHint& hint, const DimValues& dim_values, const Call& call, Fact& fact) {
  Fact hinted;
  if (hint.like_input) {
    if (*hint.like_input >= call.input_count())
      throw shapes::Refusal("engine file: like_input is out of range for " + call.describe());
    hinted = call.in(static_cast<int>(*hint.like_input)).without_values();
  }
  if (hint.dtype) hinted.dtype = *hint.dtype;
  if (hint.shape) {
    hinted.dims.emplace();
    for (const std::string& text : *hint.shape) {
      const absl::StatusOr<std::int64_t> size = evaluate_dim(text, dim_values);
      if (!size.ok()) throw shapes::Refusal(absl::StrCat("engine file: ", size.status().message()));
      if (*size < 0) throw shapes::InvalidModel(quote(text) + " is negative");
      hinted.dims->push_back(*size);
    }
  }
  if (fact.container != nullptr) return;
  if (fact.dtype == DatumType::kUndefined) fact.dtype = hinted.dtype;
  if (!fact.dims) fact.dims = hinted.dims;
  if (hinted.dims && hinted.rank() != fact.rank()) {
    throw shapes::Refusal(absl::StrCat("engine file: a shape has ", hinted.rank(), " dims, but ",
                                       call.describe(), " gives ", format_shape(*fact.dims)));
  }
  for (int axis = 0; axis < hinted.rank(); ++axis) {
    if (fact.dim(axis) == kUnknownDim) (*fact.dims)[axis] = hinted.dim(axis);
  }
  if (hint.bytes) fact.opaque_bytes = *hint.bytes;
}

// Declared sizes go stale when a model is resized, so only the type and the rank are taken.
void apply_declaration(const onnx::TypeProto::Tensor& declared, Fact& fact) {
  if (fact.dtype != DatumType::kUndefined || fact.container != nullptr) return;
  fact.dtype = static_cast<DatumType>(declared.elem_type());
  if (!fact.dims && declared.shape().dim_size() > 0)
    fact.dims.emplace(declared.shape().dim_size(), kUnknownDim);
}

TensorShape to_shape(const Fact& fact, const TensorInfo& tensor) {
  TensorShape shape{fact.dtype, fact.dims, fact.opaque_bytes, fact.opaque_bytes >= 0};
  if (shape.is_opaque) return shape;
  if (fact.is_shaped() && bit_width(fact.dtype) > 0) {
    const absl::StatusOr<Bytes> bytes = tensor_bytes(fact.dtype, *fact.dims);
    if (!bytes.ok())
      throw shapes::InvalidModel(absl::StrCat(quote(tensor.name), ": ", bytes.status().message()));
    shape.bytes = *bytes;
  } else {
    shape.cause = fact.cause != nullptr ? *fact.cause : quote(tensor.name) + " has no fixed size";
  }
  return shape;
}

}  // namespace

struct ShapeInference::Prepared {
  const Model& model;
  const Engine& engine;
  shapes::CompiledModel compiled;
  std::vector<const onnx::TypeProto*> declared;  // By TensorId; null where nothing is.

  void refine(Call& call, bool is_top_level, const DimValues& dim_values) const {
    const auto outputs = engine.operator_outputs.find(call.step().op->name);
    for (int i = 0; i < call.output_count(); ++i) {
      const shapes::Slot tensor = is_top_level ? call.step().outputs[i] : shapes::kNoSlot;
      const auto own = tensor == shapes::kNoSlot
                           ? engine.tensors.end()
                           : engine.tensors.find(model.graph.tensors[tensor].name);
      if (own != engine.tensors.end()) apply_hint(own->second, dim_values, call, call.out(i));
      if (outputs != engine.operator_outputs.end() && i < std::ssize(outputs->second)) {
        apply_hint(outputs->second[i], dim_values, call, call.out(i));
      }
      if (tensor != shapes::kNoSlot && declared[tensor] != nullptr)
        apply_declaration(declared[tensor]->tensor_type(), call.out(i));
    }
  }

  Fact input_fact(std::size_t index, const DimPoint& point,
                  shapes::Interpreter& interpreter) const {
    const GraphInput& input = model.graph.inputs[index];
    const std::string name = "input " + quote(model.graph.tensors[input.tensor].name);
    const onnx::TypeProto& type = *declared[input.tensor];
    Fact fact = input.is_tensor
                    ? shapes::tensor_fact(static_cast<DatumType>(type.tensor_type().elem_type()),
                                          point.input_dims[index])
                    : shapes::fact_from_type(type, interpreter);
    if (fact.rank() > kMaxRank)
      throw shapes::Refusal(absl::StrCat(name, " has a rank over ", kMaxRank));
    if (bit_width(fact.dtype) == 0) fact.cause = interpreter.keep(name + " has no fixed size");
    return fact;
  }

  Shapes run(const DimPoint& point) const {
    const Graph& graph = model.graph;
    shapes::Interpreter interpreter(model.source, [&](Call& call, bool is_top_level) {
      refine(call, is_top_level, point.values);
    }, {});
    shapes::Facts inputs;
    for (std::size_t i = 0; i < graph.inputs.size(); ++i)
      inputs.push_back(interpreter.keep(input_fact(i, point, interpreter)));
    const std::vector<Fact*> facts = interpreter.run_main(compiled.main(), inputs);

    Shapes result;
    result.reserve(facts.size());
    for (std::size_t id = 0; id < facts.size(); ++id)
      result.push_back(to_shape(*facts[id], graph.tensors[id]));
    for (const Node& node : graph.nodes) {
      const InputMask deciding = sharing_of(node).deciding_operands;
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (!has_input(deciding, i) || node.inputs[i] == kNoTensor) continue;
        const shapes::Values* values = interpreter.values_of(*facts[node.inputs[i]]);
        if (values == nullptr || !std::ranges::all_of(*values, shapes::is_known)) continue;
        std::ranges::transform(*values, std::back_inserter(result[node.inputs[i]].values.emplace()),
                               shapes::to_int);
      }
    }
    return result;
  }
};

absl::StatusOr<ShapeInference> ShapeInference::create(const Model& model, const Engine& engine) {
  return without_exceptions([&]() -> absl::StatusOr<ShapeInference> {
    const onnx::GraphProto& proto = model.proto->graph();
    absl::flat_hash_map<std::string_view, const onnx::TypeProto*> types;
    for (const auto* list : {&proto.value_info(), &proto.output(), &proto.input()}) {
      for (const onnx::ValueInfoProto& info : *list) types[info.name()] = &info.type();
    }
    std::vector<const onnx::TypeProto*> declared;
    for (const TensorInfo& tensor : model.graph.tensors) {
      const auto found = types.find(tensor.name);
      declared.push_back(found == types.end() ? nullptr : found->second);
    }
    ShapeInference inference;
    inference.prepared_ = std::make_shared<Prepared>(
        model, engine, shapes::CompiledModel(*model.proto, model.graph, shapes::look_up_operator),
        std::move(declared));
    return inference;
  });
}

absl::StatusOr<Shapes> ShapeInference::run(const DimPoint& point) const {
  return without_exceptions([&]() -> absl::StatusOr<Shapes> {
    try {
      return prepared_->run(point);
    } catch (const shapes::InvalidModel& error) {
      return absl::OutOfRangeError(absl::StrCat("the model is invalid",
                                                point.description.empty() ? "" : " at ",
                                                point.description, ": ", error.what()));
    }
  });
}

std::vector<std::string> ShapeInference::contradictions(const Shapes& shapes) const {
  constexpr std::size_t kMostShown = 3;
  std::vector<std::string> warnings;
  std::size_t count = 0;
  for (std::size_t id = 0; id < shapes.size(); ++id) {
    const TensorInfo& tensor = prepared_->model.graph.tensors[id];
    const onnx::TypeProto* type = prepared_->declared[id];
    if (tensor.origin != TensorOrigin::kNodeOutput || type == nullptr ||
        !type->tensor_type().has_shape() || !shapes[id].dims)
      continue;
    Dims declared;
    for (const auto& dim : type->tensor_type().shape().dim())
      declared.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value()
                                                                     : kUnknownDim);
    const auto agree = [](std::int64_t a, std::int64_t b) {
      return a == b || a == kUnknownDim || b == kUnknownDim;
    };
    if (std::ranges::equal(declared, *shapes[id].dims, agree) || ++count > kMostShown) continue;
    warnings.push_back(absl::StrCat(quote(tensor.name), " is declared as ", format_shape(declared),
                                    " but is ", format_shape(*shapes[id].dims),
                                    "; using the inferred shape"));
  }
  if (count > kMostShown)
    warnings.push_back(absl::StrCat(count - kMostShown, " more declared shapes are contradicted"));
  return warnings;
}

}  // namespace memplan
