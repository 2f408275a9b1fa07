// Element-wise arithmetic, logic and casts: the operators that sizes are computed with.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

template <Binary kOperation>
Values binary_values(Call& call, int /*output*/) {
  return tabulate(*call.out().dims, [&](const Dims& index) {
    Number result = element_of(call.in(0), index);
    for (int i = 1; i < call.input_count(); ++i)
      result = combine<kOperation>(result, element_of(call.in(i), index), call);
    return result;
  });
}

// `combine` gets the elements that broadcast to one of the output's.
template <typename Combine>
Elements map_elements(const Call& call, const Combine& combine) {
  const auto operands = operands_of(call);
  if (!operands) return {};
  Elements results;
  tabulate(*call.out().dims, [&](const Dims& index) {
    Elements picked;
    for (int i = 0; i < call.input_count(); ++i) {
      const std::int64_t position = call.has(i) ? position_in(*call.in(i).dims, index) : -1;
      picked.push_back(position < 0 ? fixed_element(kUnknownValue) : (*operands)[i][position]);
    }
    results.push_back(std::ranges::all_of(picked, &Element::is_fixed) ? fixed_element(kUnknownValue)
                                                                      : combine(picked));
    return kUnknownValue;
  });
  return results;
}

template <BinaryFormula kOperation>
Elements binary_value_formulas(Call& call, int /*output*/) {
  return map_elements(call,
                      [&](const Elements& x) { return fold(x, kOperation, call.out().dtype); });
}

Number quotient_of(Number a, Number b, const Call& call) {
  if (b == 0) return kUnknownValue;
  return is_real(call.in(0).dtype) ? exactly<std::divides<>>(a, b, call)
                                   : (a - std::fmod(a, b)) / b;
}

Number remainder_of(Number a, Number b, const Call& call) {
  const Number remainder = std::fmod(a, b);
  return call.int_attribute("fmod", 0) == 0 && remainder * b < 0 ? remainder + b : remainder;
}

Elements modulo_value_formulas(Call& call, int /*output*/) {
  return map_elements(call, [&](const Elements& x) {
    const Formula a = x[0].numerator;
    const Formula b = x[1].numerator;
    if (x[0].denominator != 1 || x[1].denominator != 1 || less(0, b) != 1) return Element();
    const bool follows_dividend = call.int_attribute("fmod", 0) != 0;
    return Element{follows_dividend ? a - b * truncating_divide(a, b) : remainder(a, b)};
  });
}

Number power_of(Number a, Number b, const Call& call) {
  const Number result = std::pow(a, b);
  return round_to_type(result, call.in(0).dtype) == result && std::abs(result) <= 0x1p53
             ? result
             : kUnknownValue;
}

// Only squares and the like, and only where the result is exact.
Elements power_value_formulas(Call& call, int /*output*/) {
  return map_elements(call, [&](const Elements& x) {
    const Formula exponent = x[1].numerator;
    if (x[0].denominator != 1 || x[1].denominator != 1 || !exponent.is_constant() ||
        exponent.constant() < 0 || exponent.constant() > 4)
      return Element();
    const Element exact{product(Formulas(exponent.constant(), x[0].numerator))};
    const bool is_stored_exactly =
        elements::cast(exact, call.out().dtype).numerator == exact.numerator &&
        elements::cast(exact, DatumType::kFloat64).numerator == exact.numerator;
    return is_stored_exactly ? exact : Element();
  });
}

template <typename Predicate>
Number holds(Number a, Number b, const Call& /*call*/) {
  return Predicate()(a, b) ? 1 : 0;
}

Elements compared(const Call& call, Formula (*test)(const Element&, const Element&),
                  bool is_swapped, bool is_negated) {
  return map_elements(call, [&](const Elements& x) {
    const Formula holds = is_swapped ? test(x[1], x[0]) : test(x[0], x[1]);
    return Element{is_negated ? opposite(holds) : holds};
  });
}

Elements not_equal_value_formulas(Call& call, int /*output*/) {
  return compared(call, elements::is_equal, /*is_swapped=*/false, /*is_negated=*/true);
}

template <auto kFunction>
Values unary_values(Call& call, int /*output*/) {
  Values values = call.in(0).values.value_or(Values());
  for (Number& value : values) value = is_known(value) ? kFunction(value) : value;
  return values;
}

Elements logical_not_value_formulas(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return Element{opposite(x[0].numerator)}; });
}

Number shifted(Number a, Number b, const Call& call) {
  if (b < 0 || b > 63) return kUnknownValue;
  return std::floor(
      std::ldexp(a, static_cast<int>(call.string_attribute("direction", "") == "LEFT" ? b : -b)));
}

Elements equal_value_formulas(Call& call, int /*output*/) {
  return compared(call, elements::is_equal, /*is_swapped=*/false, /*is_negated=*/false);
}

Elements less_value_formulas(Call& call, int /*output*/) {
  return compared(call, elements::is_less, /*is_swapped=*/false, /*is_negated=*/false);
}

void compare_shape(Call& call) {
  call.set(0, DatumType::kBool, broadcast(call.in(0).dims, call.in(1).dims));
}

Elements less_or_equal_value_formulas(Call& call, int /*output*/) {
  return compared(call, elements::is_less, /*is_swapped=*/true, /*is_negated=*/true);
}

Elements greater_value_formulas(Call& call, int /*output*/) {
  return compared(call, elements::is_less, /*is_swapped=*/true, /*is_negated=*/false);
}

Elements greater_or_equal_value_formulas(Call& call, int /*output*/) {
  return compared(call, elements::is_less, /*is_swapped=*/false, /*is_negated=*/true);
}

Values where_values(Call& call, int /*output*/) {
  return tabulate(*call.out().dims, [&](const Dims& index) {
    const Number condition = element_of(call.in(0), index);
    return is_known(condition) ? element_of(call.in(condition != 0 ? 1 : 2), index) : kUnknownValue;
  });
}

Elements where_value_formulas(Call& call, int /*output*/) {
  return map_elements(
      call, [](const Elements& x) { return elements::select(x[0].numerator, x[1], x[2]); });
}

Values clip_values(Call& call, int /*output*/) {
  const auto bound = [&](const char* name, int input, Number fallback) -> Number {
    if (call.has(input)) return call.scalar(input).value_or(kUnknownValue);
    return call.attribute(name) != nullptr ? call.attribute(name)->f() : fallback;
  };
  const Number low = bound("min", 1, -INFINITY);
  const Number high = bound("max", 2, INFINITY);
  if (!is_known(low) || !is_known(high)) return {};
  Values values = call.in(0).values.value_or(Values());
  for (Number& value : values)
    value = is_known(value) ? std::min(std::max(value, low), high) : value;
  return values;
}

Elements clip_value_formulas(Call& call, int /*output*/) {
  return map_elements(call, [&](const Elements& x) {
    const auto bound = [&](const char* name, int input) -> std::optional<Element> {
      if (call.has(input)) return x[input];
      return call.attribute(name) != nullptr
                 ? std::optional(fixed_element(call.attribute(name)->f()))
                 : std::nullopt;
    };
    Element result = x[0];
    if (const auto low = bound("min", 1)) result = elements::maximum(result, *low, {});
    if (const auto high = bound("max", 2)) result = elements::minimum(result, *high, {});
    return result;
  });
}

void cast_shape(Call& call) {
  if (call.opset() < 6) return infer_with_onnx(call);
  call.set(0, static_cast<DatumType>(call.int_attribute("to", 0)), call.in(0).dims);
}

Elements cast_value_formulas(Call& call, int output) {
  Elements contents = unchanged_value_formulas(call, output);
  for (Element& element : contents) {
    if (!element.is_fixed) element = elements::cast(element, call.out().dtype);
  }
  return contents;
}

Elements absolute_value_formulas(Call& call, int /*output*/) {
  return map_elements(
      call, [](const Elements& x) { return elements::maximum(x[0], elements::negate(x[0]), {}); });
}

Elements negate_value_formulas(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return elements::negate(x[0]); });
}

Number sign_of(Number x) { return x == 0 ? 0 : std::copysign(Number{1}, x); }

Elements floor_value_formulas(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return elements::floor(x[0]); });
}

Elements ceil_value_formulas(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return elements::ceil(x[0]); });
}

Elements relu_value_formulas(Call& call, int /*output*/) {
  return map_elements(call, [](const Elements& x) { return elements::maximum(x[0], {0}, {}); });
}

}  // namespace

constinit const Rows kArithmeticRows = {
    {.names = "Add",
     .formula = broadcast_inputs,
     .values = binary_values<exactly<std::plus<>>>,
     .value_formulas = binary_value_formulas<elements::add>,
     .sharing = kOverEither,
     .flow = elementwise_flow,
     .traits = {.indexing = Indexing::kAdds}},
    {.names = "Sum",
     .formula = broadcast_inputs,
     .values = binary_values<exactly<std::plus<>>>,
     .value_formulas = binary_value_formulas<elements::add>,
     .sharing = {.overwritable = 0b11, .accumulates = true},
     .flow = elementwise_flow},
    {.names = "Sub",
     .formula = broadcast_inputs,
     .values = binary_values<exactly<std::minus<>>>,
     .value_formulas = binary_value_formulas<elements::subtract>,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "Mul",
     .formula = broadcast_inputs,
     .values = binary_values<exactly<std::multiplies<>>>,
     .value_formulas = binary_value_formulas<elements::multiply>,
     .sharing = kOverEither,
     .flow = elementwise_flow,
     .traits = {.indexing = Indexing::kMultiplies}},
    {.names = "Div",
     .formula = broadcast_inputs,
     .values = binary_values<quotient_of>,
     .value_formulas = binary_value_formulas<elements::divide>,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "Mod",
     .formula = broadcast_inputs,
     .values = binary_values<remainder_of>,
     .value_formulas = modulo_value_formulas,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "Pow",
     .formula = broadcast_inputs,
     .values = binary_values<power_of>,
     .value_formulas = power_value_formulas,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "Min",
     .formula = broadcast_inputs,
     .values = binary_values<smaller>,
     .value_formulas = binary_value_formulas<elements::minimum>,
     .sharing = {.overwritable = 0b11, .accumulates = true},
     .flow = elementwise_flow},
    {.names = "Max",
     .formula = broadcast_inputs,
     .values = binary_values<larger>,
     .value_formulas = binary_value_formulas<elements::maximum>,
     .sharing = {.overwritable = 0b11, .accumulates = true},
     .flow = elementwise_flow},
    {.names = "Mean",
     .formula = broadcast_inputs,
     .sharing = {.overwritable = 0b11, .accumulates = true},
     .flow = elementwise_flow},
    {.names = "And",
     .formula = broadcast_inputs,
     .values = binary_values<smaller>,
     .value_formulas = binary_value_formulas<elements::minimum>,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "Or",
     .formula = broadcast_inputs,
     .values = binary_values<larger>,
     .value_formulas = binary_value_formulas<elements::maximum>,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "Xor",
     .formula = broadcast_inputs,
     .values = binary_values<holds<std::not_equal_to<>>>,
     .value_formulas = not_equal_value_formulas,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "Not",
     .formula = like_input,
     .values = unary_values<[](Number x) { return 1 - x; }>,
     .value_formulas = logical_not_value_formulas,
     .flow = elementwise_flow},
    {.names = "BitShift",
     .formula = broadcast_inputs,
     .values = binary_values<shifted>,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "BitwiseAnd BitwiseOr BitwiseXor",
     .formula = broadcast_inputs,
     .sharing = kOverEither,
     .flow = elementwise_flow},
    {.names = "BitwiseNot", .formula = like_input, .flow = elementwise_flow},
    {.names = "Equal",
     .formula = broadcast_inputs,
     .values = binary_values<holds<std::equal_to<>>>,
     .value_formulas = equal_value_formulas,
     .flow = elementwise_flow},
    {.names = "Less",
     .formula = broadcast_inputs,
     .values = binary_values<holds<std::less<>>>,
     .value_formulas = less_value_formulas,
     .flow = elementwise_flow},
    {.names = "LessOrEqual",
     .shape = compare_shape,
     .formula = broadcast_inputs,
     .values = binary_values<holds<std::less_equal<>>>,
     .value_formulas = less_or_equal_value_formulas,
     .flow = elementwise_flow},
    {.names = "Greater",
     .formula = broadcast_inputs,
     .values = binary_values<holds<std::greater<>>>,
     .value_formulas = greater_value_formulas,
     .flow = elementwise_flow},
    {.names = "GreaterOrEqual",
     .shape = compare_shape,
     .formula = broadcast_inputs,
     .values = binary_values<holds<std::greater_equal<>>>,
     .value_formulas = greater_or_equal_value_formulas,
     .flow = elementwise_flow},
    {.names = "Where",
     .formula = broadcast_inputs,
     .values = where_values,
     .value_formulas = where_value_formulas,
     .sharing = {.overwritable = 0b111},
     .flow = elementwise_flow},
    {.names = "Clip",
     .formula = like_input,
     .values = clip_values,
     .value_formulas = clip_value_formulas,
     .flow = first_input_flow,
     .traits = {.quantization = Quantization::kClamps}},
    {.names = "Cast",
     .shape = cast_shape,
     .formula = like_input,
     .values = unchanged_values,
     .value_formulas = cast_value_formulas,
     .sharing = kMayChangeNothing,
     .flow = elementwise_flow,
     .traits = {.indexing = Indexing::kKeeps}},
    {.names = "CastLike",
     .formula = like_input,
     .values = unchanged_values,
     .value_formulas = cast_value_formulas,
     .sharing = kMayChangeNothing,
     .flow = first_input_flow,
     .traits = {.unread_inputs = 0b10}},
    {.names = "BitCast", .formula = like_input},
    {.names = "Abs",
     .formula = like_input,
     .values = unary_values<[](Number x) { return std::abs(x); }>,
     .value_formulas = absolute_value_formulas,
     .flow = elementwise_flow},
    {.names = "Neg",
     .formula = like_input,
     .values = unary_values<[](Number x) { return -x; }>,
     .value_formulas = negate_value_formulas,
     .flow = elementwise_flow},
    {.names = "Sign",
     .formula = like_input,
     .values = unary_values<sign_of>,
     .flow = elementwise_flow},
    {.names = "Floor",
     .formula = like_input,
     .values = unary_values<[](Number x) { return std::floor(x); }>,
     .value_formulas = floor_value_formulas,
     .flow = elementwise_flow},
    {.names = "Ceil",
     .formula = like_input,
     .values = unary_values<[](Number x) { return std::ceil(x); }>,
     .value_formulas = ceil_value_formulas,
     .flow = elementwise_flow},
    {.names = "Round",
     .formula = like_input,
     .values = unary_values<[](Number x) { return std::nearbyint(x); }>,
     .flow = elementwise_flow},
    {.names = "Sqrt",
     .formula = like_input,
     .values = unary_values<[](Number x) { return std::sqrt(static_cast<double>(x)); }>,
     .flow = elementwise_flow},
    {.names = "Reciprocal",
     .formula = like_input,
     .values = unary_values<[](Number x) { return 1 / static_cast<double>(x); }>,
     .flow = elementwise_flow},
    {.names = "Relu",
     .formula = like_input,
     .values = unary_values<[](Number x) { return std::max<Number>(x, 0); }>,
     .value_formulas = relu_value_formulas,
     .flow = elementwise_flow,
     .traits = {.quantization = Quantization::kClamps}},
    {.domain = kContrib, .names = "ComplexMul ComplexMulConj", .formula = broadcast_inputs},
};

}  // namespace memplan::operators
