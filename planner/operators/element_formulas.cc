// Follows an element back through the nodes that make it, with formulas for its index. For
//
//   keys = Range(0, total, 1)   queries = Unsqueeze(Range(past, total, 1), 1)
//   mask = Where(LessOrEqual(keys, queries), 0, -inf)
//
// the element [q, past + q + 1] is Where(past + q + 1 <= past + q, 0, -inf), and so very low at
// every size. Where an index cannot be followed, as through a Gather, it becomes unknown. That
// still gives an answer if all of the source is alike.
#include "planner/operators/element_formulas.h"

#include <cmath>

namespace memplan {
namespace {

using operators::FlowCall;

constexpr int kMostVisits = 2000;  // A graph with shared inputs could take exponentially many.
constexpr Bytes kMostBytesOfAConstant = 64;
constexpr std::int64_t kLargestExact = 1 << 24;
constexpr Number kLowestHalf = -65504;
constexpr Number kNearLowestFloat = -1e38;
// They stand for the lowest numbers of a type, and for minus infinity.
constexpr std::int64_t kLowest = -(std::int64_t{1} << 40);
constexpr std::int64_t kMinusInfinity = -(std::int64_t{1} << 50);

Formula formula_of(Number number) {
  if (number <= kNearLowestFloat || number == kLowestHalf)
    return std::isinf(number) ? kMinusInfinity : kLowest;
  const bool is_exact = std::abs(number) <= kLargestExact && number == std::trunc(number);
  return is_exact ? Formula(static_cast<std::int64_t>(number)) : Formula();
}

bool is_within(Formula value, std::int64_t low, std::int64_t high) {
  return value.is_known() && value.bounds().low >= low && value.bounds().high <= high;
}
bool is_exact(Formula value) { return is_within(value, ElementFormulas::kVeryLow, INT64_MAX); }

// Infinity times 0 is no number.
Formula multiply(Formula a, Formula b) {
  const auto only_selects = [](Formula factor, Formula other) {
    return is_within(factor, 0, 1) && is_within(other, kMinusInfinity / 2, INT64_MAX);
  };
  return (is_exact(a) && is_exact(b)) || only_selects(a, b) || only_selects(b, a) ? a * b
                                                                                  : Formula();
}

Formula combine(const std::string& op, Formula a, Formula b) {
  if (op == "Add") return a + b;
  if (op == "Sub") return is_exact(b) ? a - b : Formula();
  if (op == "Mul") return multiply(a, b);
  if (op == "Max") return max(a, b);
  if (op == "And") return a == 0 || b == 0 ? 0 : both(a, b);
  if (op == "Or") return either(a, b);
  if (!is_exact(a) && !is_exact(b)) return {};
  if (op == "Equal") return equal(a, b);
  if (op == "Less") return less(a, b);
  if (op == "Greater") return less(b, a);
  if (op == "LessOrEqual") return at_most(a, b);
  return op == "GreaterOrEqual" ? at_most(b, a) : Formula();
}

// A position may not fit a narrower type, but a very low number stays one.
Formula cast(Formula value, DatumType to) {
  if (to == DatumType::kBool) return opposite(equal(value, 0));
  const bool is_float = to == DatumType::kFloat32 || to == DatumType::kFloat64;
  const bool is_wide = is_float || to == DatumType::kInt64 || to == DatumType::kInt32;
  const bool is_half = to == DatumType::kFloat16 || to == DatumType::kBFloat16;
  const bool is_kept = is_exact(value) ? is_wide || is_within(value, 0, 1) ||
                                             (is_half && is_within(value, INT64_MIN, 2048))
                                       : is_float || is_half;
  return is_kept ? value : Formula();
}

// Only axes of size 1 may have come or gone.
Formulas index_before_reshape(const Formulas& before, const Formulas& after,
                              const Formulas& index) {
  Formulas own;
  std::size_t next = 0;
  for (const Formula size : before) {
    while (size != 1 && next < after.size() && after[next] == 1) ++next;
    if (size != 1 && (next == after.size() || after[next] != size)) return Formulas(before.size());
    own.push_back(size == 1 ? 0 : index[next++]);
  }
  return own;
}

Formulas index_before_slice(const FlowCall& call, Formulas index) {
  const std::optional<Formulas> starts = call.operand("starts", 1);
  const std::optional<Formulas> steps = call.operand("steps", 4);
  const std::optional<shapes::Ints> axes = call.axes(3);
  if (!starts || !steps || !axes) return Formulas(index.size());
  for (std::size_t i = 0; i < starts->size(); ++i) {
    Formula& own = index.at(axes->empty() ? i : axes->at(i));
    const bool is_plain =
        is_within((*starts)[i], 0, INT64_MAX) && (steps->empty() || steps->at(i) == 1);
    own = is_plain ? own + (*starts)[i] : Formula();
  }
  return index;
}

}  // namespace

Formula ElementFormulas::element(TensorId tensor, const Formulas& index) {
  visits_left_ = kMostVisits;
  return find(tensor, index);
}

Formula ElementFormulas::find(TensorId tensor, const Formulas& index) {
  if (const auto found = assumed_.find(tensor); found != assumed_.end()) {
    const auto& [value, at] = found->second;
    return at.empty() || at == index ? value : Formula();
  }
  const std::optional<Formulas>& values = shapes_[tensor].values;
  if (values && values->size() == 1 && shapes_[tensor].is_fixed() &&
      shapes_[tensor].dtype == DatumType::kInt64)
    return values->front();
  const NodeId id = model_.graph.producers[tensor];
  if (id == kNoNode || --visits_left_ < 0) return {};
  bool has_sizes = can_be_cut(shapes_[tensor]) && model_.graph.nodes[id].outputs.size() == 1;
  model_.graph.nodes[id].for_each_read(
      [&](TensorId read) { has_sizes &= can_be_cut(shapes_[read]); });
  return has_sizes ? computed(id, index) : Formula();
}

Formula ElementFormulas::of_input(NodeId id, int input, const Formulas& index) {
  const TensorId tensor = model_.graph.nodes[id].inputs[input];
  const auto numbers = shapes_[tensor].bytes <= kMostBytesOfAConstant
                           ? FlowCall(model_, shapes_, id, {}).constant(input)
                           : std::nullopt;
  return numbers && numbers->size() == 1 ? formula_of(numbers->front()) : find(tensor, index);
}

Formula ElementFormulas::broadcast(NodeId id, int input, const Formulas& index) {
  const FlowCall call(model_, shapes_, id, {});
  const Formulas output = call.output_dims();
  Formulas own = call.dims(input);
  for (std::size_t axis = 0, at = output.size() - own.size(); axis < own.size(); ++axis, ++at)
    own[axis] = own[axis] == 1 ? 0 : own[axis] == output[at] ? index[at] : Formula();
  return of_input(id, input, own);
}

Formula ElementFormulas::computed(NodeId id, const Formulas& index) {
  const Node& node = model_.graph.nodes[id];
  const FlowCall call(model_, shapes_, id, {});
  const auto input = [&](int which) { return broadcast(id, which, index); };
  if (node.op == "Range") return input(0) + index[0] * input(2);
  if (node.op == "Cast") return cast(input(0), shapes_[node.outputs[0]].dtype);
  if (node.op == "Not") return opposite(input(0));
  if (node.op == "Where") return choose(input(0), input(1), input(2));
  if (node.op == "Expand") return input(0);
  if (node.op == "Trilu") {
    const Formula above = index.back() - index[index.size() - 2] -
                          (call.has(1) ? of_input(id, 1, Formulas(call.rank(1), 0)) : 0);
    return choose(call.int_attribute("upper", 1) != 0 ? at_most(0, above) : at_most(above, 0),
                  input(0), 0);
  }
  if (node.op == "ConstantOfShape") {
    const onnx::AttributeProto* value = call.attribute("value");
    if (value == nullptr) return 0;
    const absl::StatusOr<std::string> bytes = load_tensor_bytes(value->t(), model_.source);
    return bytes.ok() ? formula_of(decode_numbers(shapes_[node.outputs[0]].dtype, *bytes).at(0))
                      : Formula();
  }
  const bool is_of_two = node.inputs.size() == 2 && combine(node.op, 0, 0).is_known();
  return is_of_two ? combine(node.op, input(0), input(1)) : moved(id, index);
}

Formula ElementFormulas::moved(NodeId id, const Formulas& index) {
  const Node& node = model_.graph.nodes[id];
  const FlowCall call(model_, shapes_, id, {});
  if (node.input(0) == kNoTensor) return {};
  if (sharing_of(node).view == ViewWhen::kAlways)
    return of_input(id, 0, index_before_reshape(call.dims(0), call.output_dims(), index));
  if (node.op == "Slice") return of_input(id, 0, index_before_slice(call, index));
  if (node.op == "Gather" || node.op == "GatherND") return of_input(id, 0, Formulas(call.rank(0)));
  if (node.op != "Concat" || node.inputs.size() != 2) return {};
  const int axis = call.axis_attribute(0);
  Formulas beyond = index;
  beyond[axis] = index[axis] - call.dims(0)[axis];
  return choose(less(beyond[axis], 0), of_input(id, 0, index), of_input(id, 1, beyond));
}

}  // namespace memplan
