#include "planner/operators/arithmetic_evaluators.h"

#include <algorithm>

#include "planner/operators/element_math.h"
#include "planner/operators/indexing.h"

namespace memplan::shapes::values {
namespace {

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

Number sign_of(Number x) { return x == 0 ? 0 : std::copysign(Number{1}, x); }
Number smaller(Number a, Number b, const Call& /*call*/) { return std::min(a, b); }
Number larger(Number a, Number b, const Call& /*call*/) { return std::max(a, b); }

Number quotient_of(Number a, Number b, const Call& call) {
  if (b == 0) return kUnknownValue;
  return elements::is_real(call.in(0).dtype) ? exactly<std::divides<>>(a, b, call)
                                             : (a - std::fmod(a, b)) / b;
}

Number remainder_of(Number a, Number b, const Call& call) {
  const Number remainder = std::fmod(a, b);
  return call.int_attribute("fmod", 0) == 0 && remainder * b < 0 ? remainder + b : remainder;
}

Number power_of(Number a, Number b, const Call& call) {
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
  if (!is_known(a) || !is_known(b)) return kUnknownValue;
  // The interpreter must see whether a 16-bit result needs rounding.
  const DatumType dtype = call.out().dtype;
  return round_to_type(kOperation(a, b, call),
                       is_16_bit_float(dtype) ? DatumType::kFloat32 : dtype);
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

}  // namespace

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

Values add(Call& call, int output) { return elementwise<exactly<std::plus<>>>(call, output); }
Values subtract(Call& call, int output) { return elementwise<exactly<std::minus<>>>(call, output); }
Values multiply(Call& call, int output) {
  return elementwise<exactly<std::multiplies<>>>(call, output);
}
Values divide(Call& call, int output) { return elementwise<quotient_of>(call, output); }
Values modulo(Call& call, int output) { return elementwise<remainder_of>(call, output); }
Values power(Call& call, int output) { return elementwise<power_of>(call, output); }
Values bit_shift(Call& call, int output) { return elementwise<shift>(call, output); }
Values minimum(Call& call, int output) { return elementwise<smaller>(call, output); }
Values maximum(Call& call, int output) { return elementwise<larger>(call, output); }
Values not_equal(Call& call, int output) {
  return elementwise<test<std::not_equal_to<>>>(call, output);
}
Values equal(Call& call, int output) { return elementwise<test<std::equal_to<>>>(call, output); }
Values less(Call& call, int output) { return elementwise<test<std::less<>>>(call, output); }
Values less_or_equal(Call& call, int output) {
  return elementwise<test<std::less_equal<>>>(call, output);
}
Values greater(Call& call, int output) { return elementwise<test<std::greater<>>>(call, output); }
Values greater_or_equal(Call& call, int output) {
  return elementwise<test<std::greater_equal<>>>(call, output);
}
Values negate(Call& call, int output) {
  return unary<[](Number x) { return -x; }>(call, output);
}
Values absolute(Call& call, int output) {
  return unary<[](Number x) { return std::abs(x); }>(call, output);
}
Values floor(Call& call, int output) {
  return unary<[](Number x) { return std::floor(x); }>(call, output);
}
Values ceil(Call& call, int output) {
  return unary<[](Number x) { return std::ceil(x); }>(call, output);
}
Values round(Call& call, int output) {
  return unary<[](Number x) { return std::nearbyint(x); }>(call, output);
}
Values square_root(Call& call, int output) {
  return unary<[](Number x) { return std::sqrt(static_cast<double>(x)); }>(call, output);
}
Values reciprocal(Call& call, int output) {
  return unary<[](Number x) { return 1 / static_cast<double>(x); }>(call, output);
}
Values relu(Call& call, int output) {
  return unary<[](Number x) { return std::max<Number>(x, 0); }>(call, output);
}
Values sign(Call& call, int output) { return unary<sign_of>(call, output); }
Values logical_not(Call& call, int output) {
  return unary<[](Number x) { return 1 - x; }>(call, output);
}
Values reduce_sum(Call& call, int output) { return reduce<exactly<std::plus<>>>(call, output); }
Values reduce_product(Call& call, int output) {
  return reduce<exactly<std::multiplies<>>>(call, output);
}
Values reduce_min(Call& call, int output) { return reduce<smaller>(call, output); }
Values reduce_max(Call& call, int output) { return reduce<larger>(call, output); }

}  // namespace memplan::shapes::values
