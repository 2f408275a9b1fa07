// Only operations whose result is the same on every machine: a Log that is off by one bit could
// size a tensor one element short.

#include <algorithm>

#include "planner/shapes/indexing.h"
#include "planner/shapes/rules.h"

namespace memplan::shapes {
namespace {

bool is_real(DatumType dtype) {
  return dtype == DatumType::kFloat32 || dtype == DatumType::kFloat64 ||
         dtype == DatumType::kFloat16 || dtype == DatumType::kBFloat16;
}

Number round_to_bits(Number value, int bits, Number smallest_normal, Number largest) {
  if (value == 0) return value;
  if (!(std::abs(value) >= smallest_normal && std::abs(value) <= largest)) return kUnknownValue;
  const int shift = bits - 1 - std::ilogb(value);
  return std::ldexp(std::nearbyint(std::ldexp(value, shift)), -shift);
}

using Binary = Number (*)(Number, Number, const Call&);

// In double where the type is, since rounding twice could differ.
template <typename Operation>
Number exactly(Number a, Number b, const Call& call) {
  if (call.in(0).dtype != DatumType::kFloat64) return Operation()(a, b);
  return Operation()(static_cast<double>(a), static_cast<double>(b));
}

template <typename Predicate>
Number test(Number a, Number b, const Call& /*call*/) {
  return Predicate()(a, b) ? 1 : 0;
}

Number sign(Number x) { return x == 0 ? 0 : std::copysign(Number{1}, x); }
Number smaller(Number a, Number b, const Call& /*call*/) { return std::min(a, b); }
Number larger(Number a, Number b, const Call& /*call*/) { return std::max(a, b); }

Number divide(Number a, Number b, const Call& call) {
  if (b == 0) return kUnknownValue;
  return is_real(call.in(0).dtype) ? exactly<std::divides<>>(a, b, call)
                                   : (a - std::fmod(a, b)) / b;
}

Number modulo(Number a, Number b, const Call& call) {
  const Number remainder = std::fmod(a, b);
  return call.int_attribute("fmod", 0) == 0 && remainder * b < 0 ? remainder + b : remainder;
}

Number power(Number a, Number b, const Call& call) {
  const Number result = std::pow(a, b);
  return round_to_type(result, call.in(0).dtype) == result && std::abs(result) <= 0x1p53
             ? result
             : kUnknownValue;
}

Number shift(Number a, Number b, const Call& call) {
  if (b < 0 || b > 63) return kUnknownValue;
  return std::floor(
      std::ldexp(a, static_cast<int>(call.string_attribute("direction", "") == "LEFT" ? b : -b)));
}

template <Binary kOperation>
Number combine(Number a, Number b, const Call& call) {
  return is_known(a) && is_known(b) ? round_to_type(kOperation(a, b, call), call.out().dtype)
                                    : kUnknownValue;
}

template <Binary kOperation>
Values elementwise(Call& call, int /*output*/) {
  return tabulate(*call.out().dims, [&](const Dims& index) {
    Number result = element_of(call.in(0), index);
    for (int i = 1; i < call.input_count(); ++i)
      result = combine<kOperation>(result, element_of(call.in(i), index), call);
    return result;
  });
}

template <auto kFunction>
Values unary(Call& call, int /*output*/) {
  Values values = call.in(0).values.value_or(Values());
  for (Number& value : values) value = is_known(value) ? kFunction(value) : value;
  return values;
}

Values where(Call& call, int /*output*/) {
  return tabulate(*call.out().dims, [&](const Dims& index) {
    const Number condition = element_of(call.in(0), index);
    return is_known(condition) ? element_of(call.in(condition != 0 ? 1 : 2), index) : kUnknownValue;
  });
}

Values clip(Call& call, int /*output*/) {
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

template <Binary kOperation>
Values reduce(Call& call, int /*output*/) {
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

Values cumulative_sum(Call& call, int /*output*/) {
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

Values range(Call& call, int /*output*/) {
  Number next = call.scalar(0).value_or(kUnknownValue);
  const Number delta = call.scalar(2).value_or(kUnknownValue);
  return tabulate(*call.out().dims, [&](const Dims&) {
    return std::exchange(next, combine<exactly<std::plus<>>>(next, delta, call));
  });
}

}  // namespace

Number round_to_type(Number value, DatumType dtype) {
  if (!is_known(value)) return value;
  switch (dtype) {
    case DatumType::kBool: return value != 0 ? 1 : 0;
    case DatumType::kFloat64: return static_cast<double>(value);
    case DatumType::kFloat32: return static_cast<float>(value);
    case DatumType::kFloat16: return round_to_bits(value, 11, 0x1p-14, 65504);
    case DatumType::kBFloat16: return round_to_bits(value, 8, 0x1p-126, 0x1p127);
    default: break;
  }
  const bool is_signed = dtype == DatumType::kInt64 || dtype == DatumType::kInt32 ||
                         dtype == DatumType::kInt16 || dtype == DatumType::kInt8;
  const Number half = static_cast<Number>(std::uint64_t{1} << (bit_width(dtype) - 1));
  const Number whole = std::trunc(value);
  return whole >= (is_signed ? -half : 0) && whole < (is_signed ? half : 2 * half) ? whole
                                                                                   : kUnknownValue;
}

const OperatorTable<Evaluator>& arithmetic_evaluators() {
  static const auto* const table = new OperatorTable<Evaluator>{
      {"Add", elementwise<exactly<std::plus<>>>},
      {"Sum", elementwise<exactly<std::plus<>>>},
      {"Sub", elementwise<exactly<std::minus<>>>},
      {"Mul", elementwise<exactly<std::multiplies<>>>},
      {"Div", elementwise<divide>},
      {"Mod", elementwise<modulo>},
      {"Pow", elementwise<power>},
      {"BitShift", elementwise<shift>},
      {"Min", elementwise<smaller>},
      {"Max", elementwise<larger>},
      {"And", elementwise<smaller>},
      {"Or", elementwise<larger>},
      {"Xor", elementwise<test<std::not_equal_to<>>>},
      {"Equal", elementwise<test<std::equal_to<>>>},
      {"Less", elementwise<test<std::less<>>>},
      {"LessOrEqual", elementwise<test<std::less_equal<>>>},
      {"Greater", elementwise<test<std::greater<>>>},
      {"GreaterOrEqual", elementwise<test<std::greater_equal<>>>},
      {"Neg", unary<[](Number x) { return -x; }>},
      {"Abs", unary<[](Number x) { return std::abs(x); }>},
      {"Floor", unary<[](Number x) { return std::floor(x); }>},
      {"Ceil", unary<[](Number x) { return std::ceil(x); }>},
      {"Round", unary<[](Number x) { return std::nearbyint(x); }>},
      {"Sqrt", unary<[](Number x) { return std::sqrt(static_cast<double>(x)); }>},
      {"Reciprocal", unary<[](Number x) { return 1 / static_cast<double>(x); }>},
      {"Relu", unary<[](Number x) { return std::max<Number>(x, 0); }>},
      {"Sign", unary<sign>},
      {"Not", unary<[](Number x) { return 1 - x; }>},
      {"Where", where},
      {"Clip", clip},
      {"ReduceSum", reduce<exactly<std::plus<>>>},
      {"ReduceProd", reduce<exactly<std::multiplies<>>>},
      {"ReduceMin", reduce<smaller>},
      {"ReduceMax", reduce<larger>},
      {"CumSum", cumulative_sum},
      {"Range", range},
  };
  return *table;
}

}  // namespace memplan::shapes
