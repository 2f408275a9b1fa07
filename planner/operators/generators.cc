// Operators that make elements: constants, ranges and random numbers.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void constant_shape(Call& call) {
  if (const auto* tensor = call.attribute("value")) return call.set(0, constant_fact(tensor->t()));
  if (const auto* sparse = call.attribute("sparse_value"))
    return call.set(0, constant_fact(sparse->sparse_tensor()));
  if (const auto* one = call.attribute("value_int"))
    return set_values(call, DatumType::kInt64, {}, {static_cast<Number>(one->i())});
  if (const auto* list = call.attribute("value_ints")) {
    return set_values(call, DatumType::kInt64, {list->ints_size()},
                      Values(list->ints().begin(), list->ints().end()));
  }
  for (const char* name : {"value_float", "value_floats"}) {
    if (const auto* floats = call.attribute(name))
      return call.set(0, call.interpreter().floats_fact(*floats));
  }
  infer_with_onnx(call);
}

void constant_of_shape_shape(Call& call) {
  const onnx::AttributeProto* value = call.attribute("value");
  call.set(0,
           value == nullptr ? DatumType::kFloat32 : static_cast<DatumType>(value->t().data_type()),
           dims_operand(call, 0));
}

void constant_of_shape_formula(FormulaCall& call) { call.set(0, call.integers(0)); }

Values constant_of_shape_values(Call& call, int /*output*/) {
  Values fill = {0};
  if (const onnx::AttributeProto* value = call.attribute("value")) {
    if (!has_inline_data(value->t())) return {};
    fill = decode_numbers(call.out().dtype, load_tensor_bytes(value->t(), {}).value_or(""));
  }
  return fill.size() == 1 ? Values(call.out().count(), fill[0]) : Values();
}

// Kernels divide in double, but some take the span in the tensor's own type and some in double.
std::optional<std::pair<std::int64_t, std::int64_t>> range_lengths(const Call& call) {
  const auto start = call.scalar(0);
  const auto limit = call.scalar(1);
  const auto delta = call.scalar(2);
  const DatumType dtype = call.in(0).dtype;
  if (!start || !limit || !delta) return std::nullopt;
  if (*delta == 0) throw InvalidModel("delta is 0");
  const auto length = [](Number steps) { return to_int(std::max<Number>(std::ceil(steps), 0)); };
  const Number span = *limit - *start;
  if (dtype != DatumType::kFloat32 && dtype != DatumType::kFloat64)
    return std::pair(length(span / *delta), length(span / *delta));
  const auto step = static_cast<double>(*delta);
  return std::pair(length(static_cast<double>(round_to_type(span, dtype)) / step),
                   length(static_cast<double>(span) / step));
}

void range_shape(Call& call) {
  const auto lengths = range_lengths(call);
  const bool is_agreed = lengths && lengths->first == lengths->second;
  call.set(0, call.in(0).dtype, Dims{is_agreed ? lengths->first : kUnknownDim});
}

void range_formula(FormulaCall& call) {
  call.set(0, {Formula()});
  const DatumType dtype = call.dtype(0);
  const auto is_fixed = [&](int input) { return call.elements(input).at(0).is_fixed; };
  if (is_fixed(0) && is_fixed(1) && is_fixed(2)) {
    if (const auto lengths = range_lengths(call.facts()))
      call.set(0, {call.disputed(0, {lengths->first, lengths->second})});
    return;
  }
  const Element start = call.elements(0).at(0);
  Element span = elements::subtract(call.elements(1).at(0), start, dtype);
  Element delta = call.elements(2).at(0);
  if (less(delta.numerator, 0) == 1) {
    span = elements::negate(span);
    delta = elements::negate(delta);
  }
  if (less(0, delta.numerator) != 1) return;
  const Formula steps =
      is_real(dtype) ? elements::ceil(elements::divide(span, delta, DatumType::kFloat64)).numerator
                     : ceil_divide(span.numerator, delta.numerator);
  call.set(0, {max(steps, 0)});
}

Values range_values(Call& call, int /*output*/) {
  Number next = call.scalar(0).value_or(kUnknownValue);
  const Number delta = call.scalar(2).value_or(kUnknownValue);
  return tabulate(*call.out().dims, [&](const Dims&) {
    return std::exchange(next, combine<exactly<std::plus<>>>(next, delta, call));
  });
}

Elements range_value_formulas(Call& call, int /*output*/) {
  const auto operands = operands_of(call);
  if (!operands || (*operands)[0].size() != 1 || (*operands)[2].size() != 1) return {};
  Elements contents = {(*operands)[0][0]};
  while (std::ssize(contents) < call.out().count())
    contents.push_back(elements::add(contents.back(), (*operands)[2][0], call.out().dtype));
  return contents;
}

void multinomial_formula(FormulaCall& call) {
  call.set(0, {call.dim(0, 0), call.int_attribute("sample_size", 1)});
}

}  // namespace

constinit const Rows kGeneratorsRows = {
    {.names = "Constant", .shape = constant_shape},
    {.names = "ConstantOfShape",
     .shape = constant_of_shape_shape,
     .formula = constant_of_shape_formula,
     .values = constant_of_shape_values,
     .traits = {.is_uniform = true}},
    {.names = "Range",
     .shape = range_shape,
     .formula = range_formula,
     .values = range_values,
     .value_formulas = range_value_formulas,
     .traits = {.indexing = Indexing::kCounts}},
    {.names = "EyeLike RandomNormalLike RandomUniformLike",
     .formula = like_input,
     .traits = {.unread_inputs = 0b1}},
    {.names = "Bernoulli", .formula = like_input},
    {.names = "Multinomial", .formula = multinomial_formula},
};

}  // namespace memplan::operators
