#include "planner/operators/common_rules.h"

namespace memplan::operators {

Formula broadcast_dim(FormulaCall& call, Formula a, Formula b) {
  constexpr const char* kProblem = "its inputs do not broadcast";
  if (a == 1 || a == b) return b;
  if (b == 1) return a;
  const Formula a_is_one = equal(a, 1);
  const Formula b_is_one = equal(b, 1);
  if (a_is_one == 0 && b_is_one == 0) {
    call.require_equal(a, b, kProblem);
    return b.is_constant() ? b : a;
  }
  const Formula are_equal = equal(a, b);
  call.require(either(are_equal, either(a_is_one, b_is_one)), kProblem);
  if (a_is_one == 0 || b_is_one == 1 || are_equal == 1) return a;
  if (b_is_one == 0 || a_is_one == 1) return b;
  const bool are_positive = less(0, a) == 1 && less(0, b) == 1;
  return are_positive ? max(a, b) : choose(a_is_one, b, a);
}

Formulas broadcast_dims(FormulaCall& call, Formulas a, Formulas b) {
  const std::size_t rank = std::max(a.size(), b.size());
  a.insert(a.begin(), rank - a.size(), 1);
  b.insert(b.begin(), rank - b.size(), 1);
  for (std::size_t axis = 0; axis < rank; ++axis) a[axis] = broadcast_dim(call, a[axis], b[axis]);
  return a;
}

void broadcast_inputs(FormulaCall& call) {
  // Before opset 7, only the second operand was broadcast.
  if (call.opset() < 7) return like_input(call);
  Formulas dims = call.dims(0);
  for (int input = 1; input < call.input_count(); ++input)
    dims = broadcast_dims(call, dims, call.dims(input));
  call.set(0, dims);
}

Flow elementwise_flow(const FlowCall& call) {
  BlockFlow flow(call);
  for (int input = 0; input < call.input_count(); ++input) flow.broadcast(input);
  return flow.done();
}

void all_like_input(FormulaCall& call) {
  for (int output = 0; output < call.output_count(); ++output) call.set(output, call.dims(0));
}

Flow along_batch(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() == 0).cut(0, 0).done();
}

std::int64_t from_back(const Dims& dims, std::size_t distance) {
  return distance < dims.size() ? dims[dims.size() - 1 - distance] : 1;
}

void all_like_second_input(FormulaCall& call) {
  for (int output = 0; output < call.output_count(); ++output) {
    call.set_type(output, call.dtype(1));
    call.set(output, call.dims(1));
  }
}

std::optional<Values> shape_operand(const Call& call, int input) {
  const std::int64_t length = call.in(input).count();
  if (length == kUnknownDim) return std::nullopt;
  if (length > kMaxRank)
    throw Refusal(absl::StrCat(call.describe(), " gives a rank over ", kMaxRank));
  const Values* values = call.values(input);
  return values != nullptr ? *values : Values(length, kUnknownValue);
}

std::int64_t dim_from(Number value) {
  if (value < 0) throw InvalidModel(absl::StrCat("a dim of ", to_int(value), " is negative"));
  return is_known(value) ? to_int(value) : kUnknownDim;
}

std::optional<Dims> dims_operand(const Call& call, int input) {
  const std::optional<Values> values = shape_operand(call, input);
  if (!values) return std::nullopt;
  Dims dims(values->size());
  std::ranges::transform(*values, dims.begin(), dim_from);
  return dims;
}

void set_values(Call& call, DatumType dtype, Dims dims, Values values) {
  call.set(0, dtype, std::move(dims));
  call.out().values = std::move(values);
}

Ints axes_or_first(Ints axes, std::size_t count) {
  if (axes.empty()) axes = first_axes(count);
  if (axes.size() != count) throw InvalidModel("an operand does not have an entry for each axis");
  return axes;
}

Ints first_axes(std::size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Formulas::iterator axis_in(Formulas& dims, const FormulaCall& call, std::int64_t fallback) {
  const std::size_t axis = normalize_axis(call.int_attribute("axis", fallback), dims.size());
  return dims.begin() + static_cast<std::ptrdiff_t>(axis);
}

DatumType type_or(const FormulaCall& call, int input, DatumType fallback) {
  return call.has(input) ? call.dtype(input) : fallback;
}

}  // namespace memplan::operators
