#include "planner/operators/element_math.h"

#include <bit>

#include "planner/symbolic/bounds.h"

namespace memplan::shapes::elements {
namespace {

int precision_of(DatumType dtype) { return dtype == DatumType::kFloat32 ? 24 : 53; }

// Exact elements have a power of two for a denominator.
struct Aligned {
  Formula a;
  Formula b;
  Formula denominator;
};

Aligned aligned(const Element& a, const Element& b) {
  if (a.is_rounded || b.is_rounded) return {};
  const Formula denominator = max(a.denominator, b.denominator);
  const Formula first = a.numerator * floor_divide(denominator, a.denominator);
  return {first, b.numerator * floor_divide(denominator, b.denominator), denominator};
}

Element in_lowest_terms(Formula numerator, Formula denominator) {
  while (denominator.is_constant() && denominator.constant() % 2 == 0 &&
         remainder(numerator, 2) == 0) {
    numerator = floor_divide(numerator, 2);
    denominator = denominator.constant() / 2;
  }
  return {numerator, denominator};
}

// An exact value, once it is stored in a tensor of that type.
Element stored(Formula numerator, Formula denominator, DatumType dtype) {
  if (!numerator.is_known() || !denominator.is_known()) return {};
  if (dtype == DatumType::kFloat32 || dtype == DatumType::kFloat64)
    return in_lowest_terms(round_to_bits(numerator, precision_of(dtype)), denominator);
  const auto is_kept = [&](std::int64_t end) { return round_to_type(end, dtype) == end; };
  if (is_real(dtype) || !is_kept(numerator.bounds().low) || !is_kept(numerator.bounds().high))
    return {};
  return {numerator};
}

}  // namespace

Element cast(const Element& a, DatumType dtype) {
  if (dtype == DatumType::kBool) return {opposite(equal(a.numerator, 0))};
  if (!is_real(dtype))
    return stored(a.denominator == 1 ? a.numerator : truncating_divide(a.numerator, a.denominator),
                  1, dtype);
  if (!a.is_rounded) return stored(a.numerator, a.denominator, dtype);
  const std::int64_t most = std::int64_t{1} << (precision_of(dtype) - 1);
  const bool keeps_floor = bit_width(dtype) >= 32 && is_surely_within(a.numerator, {-most, most});
  return keeps_floor ? a : Element();
}

Element negate(const Element& a) { return {-a.numerator, a.denominator, a.is_rounded}; }
Element floor(const Element& a) { return {floor_divide(a.numerator, a.denominator)}; }
Element ceil(const Element& a) { return {ceil_divide(a.numerator, a.denominator)}; }

Element add(const Element& a, const Element& b, DatumType dtype) {
  const Aligned both = aligned(a, b);
  return stored(both.a + both.b, both.denominator, dtype);
}

Element subtract(const Element& a, const Element& b, DatumType dtype) {
  return add(a, negate(b), dtype);
}

Element multiply(const Element& a, const Element& b, DatumType dtype) {
  if (a.is_rounded || b.is_rounded) return {};
  return stored(a.numerator * b.numerator, a.denominator * b.denominator, dtype);
}

Element divide(const Element& a, const Element& b, DatumType dtype) {
  if (less(b.numerator, 0) == 1) return divide(negate(a), negate(b), dtype);
  const auto [dividend, divisor, unused] = aligned(a, b);
  if (!dividend.is_known() || !always(less(0, divisor))) return {};
  if (!is_real(dtype)) return stored(truncating_divide(dividend, divisor), 1, dtype);
  if (divisor.is_constant() && std::has_single_bit(static_cast<std::uint64_t>(divisor.constant())))
    return stored(dividend, divisor, dtype);
  if (always(equal(remainder(dividend, divisor), 0)))
    return stored(floor_divide(dividend, divisor), 1, dtype);
  // The quotient is at least 1 / divisor from any other integer, which rounding cannot bridge.
  return cast({dividend, divisor, /*is_rounded=*/true}, dtype);
}

Element minimum(const Element& a, const Element& b, DatumType /*dtype*/) {
  const Aligned both = aligned(a, b);
  return in_lowest_terms(min(both.a, both.b), both.denominator);
}

Element maximum(const Element& a, const Element& b, DatumType /*dtype*/) {
  const Aligned both = aligned(a, b);
  return in_lowest_terms(max(both.a, both.b), both.denominator);
}

Formula is_less(const Element& a, const Element& b) {
  const Aligned both = aligned(a, b);
  return less(both.a, both.b);
}

Formula is_equal(const Element& a, const Element& b) {
  const Aligned both = aligned(a, b);
  return equal(both.a, both.b);
}

Element select(Formula condition, const Element& a, const Element& b) {
  if (condition.is_constant()) return condition.constant() != 0 ? a : b;
  const Aligned both = aligned(a, b);
  return {choose(condition, both.a, both.b), both.denominator};
}

}  // namespace memplan::shapes::elements
