// Operators that reduce or accumulate along some axes.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

// A reduction of everything is a scalar, whatever went in.
void reduce_shape(Call& call) {
  infer_with_onnx(call);
  const std::optional<Ints> axes = call.list("axes", 1);
  if (axes && axes->empty() && call.int_attribute("keepdims", 1) == 0 &&
      call.int_attribute("noop_with_empty_axes", 0) == 0) {
    call.set(0, call.in(0).dtype, Dims());
  }
}

Formulas reduced(const Formulas& dims, const Ints& axes, bool keeps_dims) {
  std::vector<bool> is_reduced(dims.size(), axes.empty());
  for (const std::int64_t axis : axes) is_reduced[normalize_axis(axis, dims.size())] = true;
  Formulas result;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (!is_reduced[axis] || keeps_dims) result.push_back(is_reduced[axis] ? 1 : dims[axis]);
  }
  return result;
}

void reduce_formula(FormulaCall& call) {
  const Ints axes = call.fixed_list("axes", 1);
  const bool keeps_dims = call.int_attribute("keepdims", 1) != 0;
  if (axes.empty() && call.int_attribute("noop_with_empty_axes", 0) != 0) return like_input(call);
  call.set(0, axes.empty() && !keeps_dims ? Formulas() : reduced(call.dims(0), axes, keeps_dims));
}

// `setting` gives each piece the axes counted from the front, since ONNX Runtime 1.24 ignores a
// negative axis of an empty tensor.
Flow beside_reduced_axes(const FlowCall& call, const Ints& axes, const Setting& setting) {
  const auto adjust = [setting](Piece& piece, Formula) { piece.settings = {setting}; };
  const bool keeps_dims = call.int_attribute("keepdims", 1) != 0;
  int output_axis = 0;
  for (int axis = 0; axis < call.rank(0); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (!is_reduced && output_axis == call.axis())
      return BlockFlow(call).cut(0, axis).replacing(0b10, adjust).done();
    output_axis += is_reduced && !keeps_dims ? 0 : 1;
  }
  return std::nullopt;
}

Flow reduce_flow(const FlowCall& call) {
  const std::optional<Ints> axes = call.axes(1);
  if (!axes || axes->empty()) return std::nullopt;
  return beside_reduced_axes(call, *axes,
                             call.replacement("axes", 1, {axes->begin(), axes->end()}));
}

template <Binary kOperation>
Values reduced_values(Call& call, int /*output*/) {
  const Fact& input = call.in(0);
  const std::optional<Ints> axes = call.list("axes", 1);
  if (!input.values || input.values->empty() || !axes) return {};
  Dims kept = axes->empty() && call.int_attribute("noop_with_empty_axes", 0) == 0
                  ? Dims(input.rank(), 1)
                  : *input.dims;
  for (const std::int64_t axis : *axes) kept[normalize_axis(axis, kept.size())] = 1;
  std::vector<std::optional<Number>> totals(product_of(kept));
  tabulate(*input.dims, [&](const Dims& index) {
    std::optional<Number>& total = totals[position_in(kept, index)];
    total = total ? combine<kOperation>(*total, element_of(input, index), call)
                  : element_of(input, index);
    return *total;
  });
  Values values;
  for (const std::optional<Number>& total : totals) values.push_back(*total);
  return values;
}

template <BinaryFormula kOperation>
Elements reduced_value_formulas(Call& call, int /*output*/) {
  const auto operands = operands_of(call);
  if (!operands || operands->front().empty() || call.out().count() != 1) return {};
  return {fold(operands->front(), kOperation, call.out().dtype)};
}

void reduce_by_attribute_formula(FormulaCall& call) {
  call.set(0, reduced(call.dims(0), call.ints_attribute("axes"),
                      call.int_attribute("keepdims", 1) != 0));
}

void arg_reduce_formula(FormulaCall& call) {
  call.set(0, reduced(call.dims(0), {call.int_attribute("axis", 0)},
                      call.int_attribute("keepdims", 1) != 0));
}

Flow arg_reduce_flow(const FlowCall& call) {
  const int axis = call.axis_attribute(0);
  return beside_reduced_axes(call, {axis}, {Setting::Kind::kInt, "axis", 0, {axis}});
}

Values cumulative_sum_values(Call& call, int /*output*/) {
  if (call.in(0).rank() != 1 || !call.in(0).values) return {};
  const bool is_reversed = call.int_attribute("reverse", 0) != 0;
  const bool is_exclusive = call.int_attribute("exclusive", 0) != 0;
  Values values = *call.in(0).values;
  Number total = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    Number& value = values[is_reversed ? values.size() - 1 - i : i];
    const Number before = std::exchange(total, combine<exactly<std::plus<>>>(total, value, call));
    value = is_exclusive ? before : total;
  }
  return values;
}

void determinant_formula(FormulaCall& call) {
  call.set(0, reduced(call.dims(0), {-2, -1}, /*keeps_dims=*/false));
}

void loss_formula(FormulaCall& call) {
  call.set(0, call.string_attribute("reduction", "mean") == "none" ? call.dims(1) : Formulas());
  call.set(1, call.dims(0));
}

}  // namespace

constinit const Rows kReductionsRows = {
    {.names = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare",
     .shape = reduce_shape,
     .formula = reduce_formula,
     .flow = reduce_flow},
    {.names = "ReduceMean",
     .shape = reduce_shape,
     .formula = reduce_formula,
     .sharing = kMayChangeNothing,
     .flow = reduce_flow},
    {.names = "ReduceSum",
     .shape = reduce_shape,
     .formula = reduce_formula,
     .values = reduced_values<exactly<std::plus<>>>,
     .value_formulas = reduced_value_formulas<elements::add>,
     .sharing = kMayChangeNothing,
     .flow = reduce_flow},
    {.names = "ReduceProd",
     .shape = reduce_shape,
     .formula = reduce_formula,
     .values = reduced_values<exactly<std::multiplies<>>>,
     .value_formulas = reduced_value_formulas<elements::multiply>,
     .sharing = kMayChangeNothing,
     .flow = reduce_flow},
    {.names = "ReduceMin",
     .shape = reduce_shape,
     .formula = reduce_formula,
     .values = reduced_values<smaller>,
     .value_formulas = reduced_value_formulas<elements::minimum>,
     .sharing = kMayChangeNothing,
     .flow = reduce_flow},
    {.names = "ReduceMax",
     .shape = reduce_shape,
     .formula = reduce_formula,
     .values = reduced_values<larger>,
     .value_formulas = reduced_value_formulas<elements::maximum>,
     .sharing = kMayChangeNothing,
     .flow = reduce_flow},
    {.domain = kContrib, .names = "QLinearReduceMean", .formula = reduce_by_attribute_formula},
    {.names = "ArgMax ArgMin", .formula = arg_reduce_formula, .flow = arg_reduce_flow},
    {.names = "CumSum", .formula = like_input, .values = cumulative_sum_values},
    {.names = "CumProd", .formula = like_input},
    {.names = "LogCumSumExp", .since_opset = 29, .formula = like_input},
    {.names = "Det", .formula = determinant_formula},
    {.domain = kContrib, .names = "Inverse", .formula = like_input},
    {.names = "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", .formula = loss_formula},
};

}  // namespace memplan::operators
