#include "planner/shapes/collect_shapes.h"

#include "schema/base/text.h"

namespace memplan {
namespace {

using shapes::Fact;

constexpr std::int64_t kMostElementsOfShapeArithmetic = 64;

TensorShape to_shape(const Fact& fact, const TensorInfo& tensor) {
  TensorShape shape{fact.dtype, fact.dims, fact.opaque_bytes, fact.opaque_bytes >= 0};
  if (shape.is_opaque) return shape;
  if (fact.container != nullptr) {
    shape.member_dtype = static_cast<DatumType>(
        fact.container->sequence_type().elem_type().tensor_type().elem_type());
  }
  if (shapes::dims_vary(fact) && fact.dims) {
    if (shapes::lacks_formula(fact)) {
      shape.gap = *fact.trace->gap;
    } else {
      shape.formulas = *fact.trace->dims;
    }
  }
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

std::optional<Formulas> integers_of(Fact& fact, shapes::Interpreter& interpreter) {
  const std::optional<shapes::Elements> contents = interpreter.tracer().contents_of(fact);
  if (!contents) return std::nullopt;
  Formulas integers;
  for (const shapes::Element& element : *contents) {
    if (!element.is_known() || element.denominator != 1) return std::nullopt;
    integers.push_back(element.numerator);
  }
  return integers;
}

bool is_small(const Fact& fact) {
  return fact.is_shaped() && fact.count() <= kMostElementsOfShapeArithmetic;
}

// A constant that is no weight, so that retraining will not make the plan stale.
bool is_shape_constant(const Fact& fact) {
  if (!is_small(fact)) return false;
  const bool was_read_for_a_shape = fact.values.has_value();
  return was_read_for_a_shape || (fact.constant != nullptr && fact.dtype == DatumType::kInt64 &&
                                  has_inline_data(*fact.constant));
}

// Small tensors that are computed from shapes and such constants alone.
std::vector<bool> find_shape_arithmetic(const Graph& graph, const shapes::Program& program,
                                        const std::vector<Fact*>& facts) {
  std::vector<bool> found(facts.size());
  for (std::size_t id = 0; id < facts.size(); ++id)
    found[id] =
        graph.tensors[id].origin == TensorOrigin::kInitializer && is_shape_constant(*facts[id]);
  for (const shapes::Step& step : program.steps) {
    const Node& node = graph.nodes[step.id];
    bool reads_only_those = node.subgraphs.empty() && !node.is_custom;
    if (!step.op->traits.measures_input)
      node.for_each_read(
          [&](TensorId input) { reads_only_those = reads_only_those && found[input]; });
    node.for_each_output([&](TensorId output) {
      const Fact& fact = *facts[output];
      found[output] = node.is_constant()
                          ? is_shape_constant(fact)
                          : reads_only_those && is_small(fact) && fact.may_have_values();
    });
  }
  return found;
}

}  // namespace

Shapes collect_shapes(const Graph& graph, const shapes::Program& program,
                      const std::vector<Fact*>& facts, shapes::Interpreter& interpreter) {
  Shapes result;
  result.reserve(facts.size());
  for (std::size_t id = 0; id < facts.size(); ++id)
    result.push_back(to_shape(*facts[id], graph.tensors[id]));
  const std::vector<bool> is_arithmetic = find_shape_arithmetic(graph, program, facts);
  for (const shapes::Step& step : program.steps) {
    const Node& node = graph.nodes[step.id];
    const InputMask deciding = step.op->deciding_operands;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId input = node.inputs[i];
      if (has_input(deciding, i) && input != kNoTensor && !result[input].values)
        result[input].values = integers_of(*facts[input], interpreter);
    }
    node.for_each_output([&](TensorId output) {
      if (!is_arithmetic[output] || node.is_constant() || shapes::is_real(facts[output]->dtype))
        return;
      result[output].values = integers_of(*facts[output], interpreter);
      result[output].is_shape_arithmetic = result[output].values.has_value();
    });
  }
  return result;
}

}  // namespace memplan
