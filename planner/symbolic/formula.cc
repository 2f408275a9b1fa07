// The operations on formulas, each of which returns its result in normal form.
//
// Sums and products are done on polynomials. Every other operation first tries to simplify, by
// identities and by bounds that hold at all valid sizes, and makes a new atom only if that fails.
// Multiples leave a division, and nested divisions merge: floor((4n + 7) / 2) is 2n + 3, and
// floor(floor(n / 2) / 3) is floor(n / 6). A missed simplification costs a longer proof, never a
// wrong value.

#include "planner/symbolic/formula.h"

#include <algorithm>
#include <numeric>

#include "planner/symbolic/algebra.h"
#include "planner/symbolic/bounds.h"

namespace memplan {
namespace {

// Null if both are constant.
Algebra* algebra_of(Formula a, Formula b) {
  if (a.term() != nullptr) return a.term()->algebra;
  return b.term() != nullptr ? b.term()->algebra : nullptr;
}

bool varies(Formula a, Formula b) {
  return a.is_known() && b.is_known() && algebra_of(a, b) != nullptr;
}

// For operands that do not vary.
Formula fold(FormulaOp op, Formula a, Formula b, std::int64_t value = 0) {
  if (!a.is_known() || !b.is_known()) return {};
  const std::array<Interval, 2> operands = {a.bounds(), b.bounds()};
  const std::optional<Interval> result = bound_step({op, {0, 1, kNoFormula}, value}, operands, {});
  return result ? Formula(result->low) : Formula();
}

// The same term for either order of the operands.
Formula symmetric_atom(FormulaOp op, Formula a, Formula b) {
  Algebra& algebra = *algebra_of(a, b);
  const FormulaId first = algebra.step_of(a);
  if (first > algebra.step_of(b)) std::swap(a, b);
  return algebra.from_atom({op, {a, b}});
}

// a = divisor * whole + rest, where no term of `rest` is a multiple and its constant is under the
// divisor.
struct Multiples {
  Formula whole;
  Formula rest;
};

Multiples split_multiples(const Term& a, std::int64_t divisor) {
  Polynomial whole = constant_polynomial(floor_divide(a.offset, divisor).constant());
  Polynomial rest = constant_polynomial(remainder(a.offset, divisor).constant());
  for (const auto& [monomial, coefficient] : a.polynomial) {
    if (monomial.empty()) continue;
    if (coefficient % divisor == 0) {
      whole[monomial] = coefficient / divisor;
    } else {
      rest[monomial] = coefficient;
    }
  }
  const Formula whole_part = a.algebra->from_polynomial(whole);
  return {whole_part, a.algebra->from_polynomial(rest)};
}

// The atom that is the term's whole core, if it is one of that kind with a constant second operand.
const Atom* core_atom(const Term& term, FormulaOp op) {
  if (varying_terms(term.polynomial) != 1) return nullptr;
  const Atom* atom = term.algebra->atom_in(term.polynomial.rbegin()->first);
  return atom != nullptr && atom->op == op && atom->operands[1].is_constant() ? atom : nullptr;
}

Formula divide_by_constant(const Term& a, std::int64_t divisor) {
  const auto [whole, rest] = split_multiples(a, divisor);
  if (rest != Formula::of(a)) return whole + floor_divide(rest, divisor);
  if (a.scale < 0) return -ceil_divide(-rest, divisor);
  if (const std::int64_t common = std::gcd(a.scale, divisor); common > 1)
    return floor_divide(a.scale / common * a.algebra->core_of(a) + a.offset / common,
                        divisor / common);
  if (const Atom* inner = a.scale == 1 ? core_atom(a, FormulaOp::kFloorDivide) : nullptr) {
    const Formula inner_divisor = inner->operands[1];
    return floor_divide(inner->operands[0] + inner_divisor * a.offset, inner_divisor * divisor);
  }
  return a.algebra->from_atom({FormulaOp::kFloorDivide, {rest, divisor}});
}

Formula remainder_by_constant(const Term& a, std::int64_t divisor) {
  const Formula rest = split_multiples(a, divisor).rest;
  if (rest != Formula::of(a)) return remainder(rest, divisor);
  if (const Atom* inner = core_atom(a, FormulaOp::kRemainder);
      inner != nullptr && inner->operands[1].constant() % divisor == 0)
    return remainder(a.scale * inner->operands[0] + a.offset, divisor);
  if (a.scale < 0) return divisor - 1 - remainder(-rest - 1, divisor);
  if (const std::int64_t common = std::gcd(a.scale, divisor); common > 1)
    return common * remainder(floor_divide(rest, common), divisor / common) + a.offset % common;
  const Formula periods = floor_divide(rest, divisor);
  if (periods.is_constant()) return rest - periods * divisor;
  return a.algebra->from_atom({FormulaOp::kRemainder, {rest, divisor}});
}

// Of a dividend and a divisor: atoms that are never negative, and so positive where the divisor is.
struct Reduced {
  Formula factor;
  Formula dividend;
  Formula divisor;
};

std::optional<Reduced> without_common_factor(Formula a, const Term& b) {
  Algebra& algebra = *b.algebra;
  Monomial common = common_factor(polynomial_of(a), b.polynomial);
  common.erase(
      std::remove_if(common.begin(), common.end(),
                     [&](FormulaId atom) { return algebra.domain().bounds(atom).low < 0; }),
      common.end());
  if (common.empty()) return std::nullopt;
  const Polynomial factor = {{common, 1}};
  return Reduced{algebra.from_polynomial(factor),
                 algebra.from_polynomial(divide_exactly(polynomial_of(a), factor)),
                 algebra.from_polynomial(divide_exactly(b.polynomial, factor))};
}

bool never_exceeds(Formula a, Formula b) {
  return a.bounds().high <= b.bounds().low || is_surely_within(a - b, {INT64_MIN, 0});
}

}  // namespace

Formula Formula::of(const Term& term) {
  Formula formula(0);
  formula.term_ = &term;
  return formula;
}

Interval Formula::bounds() const {
  return term_ == nullptr ? Interval{constant_, constant_}
                          : term_->algebra->domain().bounds(term_->step);
}

std::int64_t Formula::at_witness() const {
  return term_ == nullptr ? constant_ : term_->algebra->domain().at_witness(term_->step);
}

Formula operator+(Formula a, Formula b) {
  if (!varies(a, b)) return fold(FormulaOp::kAdd, a, b);
  return algebra_of(a, b)->from_polynomial(add_scaled(polynomial_of(a), 1, polynomial_of(b)));
}

Formula operator-(Formula a, Formula b) {
  if (!varies(a, b)) return a + -b;
  return algebra_of(a, b)->from_polynomial(add_scaled(polynomial_of(a), -1, polynomial_of(b)));
}

Formula operator-(Formula a) { return a * -1; }

Formula operator*(Formula a, Formula b) {
  if (a == 1) return b;
  if (b == 1) return a;
  if (!varies(a, b)) return fold(FormulaOp::kMultiply, a, b);
  return algebra_of(a, b)->from_polynomial(multiply(polynomial_of(a), polynomial_of(b)));
}

Formula product(absl::Span<const Formula> factors) {
  return std::accumulate(factors.begin(), factors.end(), Formula(1), std::multiplies());
}

Formula floor_divide(Formula a, Formula b) {
  if (!varies(a, b)) return fold(FormulaOp::kFloorDivide, a, b);
  if (b.is_constant())
    return b.constant() < 1 ? Formula() : divide_by_constant(*a.term(), b.constant());
  Algebra& algebra = *b.term()->algebra;
  if (const auto quotient = divide_exactly(polynomial_of(a), b.term()->polynomial))
    return algebra.from_polynomial(quotient);
  if (const auto reduced = without_common_factor(a, *b.term()))
    return floor_divide(reduced->dividend, reduced->divisor);
  return algebra.from_atom({FormulaOp::kFloorDivide, {a, b}});
}

Formula ceil_divide(Formula a, Formula b) {
  return b.is_constant() ? floor_divide(a + b - 1, b) : -floor_divide(-a, b);
}

Formula truncating_divide(Formula a, Formula b) {
  const Formula is_negative = less(a, 0);
  if (is_negative == 0) return floor_divide(a, b);
  const Formula rounded_up = ceil_divide(a, b);
  return choose(is_negative, rounded_up, floor_divide(a, b));
}

Formula remainder(Formula a, Formula b) {
  if (!varies(a, b)) return fold(FormulaOp::kRemainder, a, b);
  if (b.is_constant())
    return b.constant() < 1 ? Formula() : remainder_by_constant(*a.term(), b.constant());
  if (divide_exactly(polynomial_of(a), b.term()->polynomial)) return 0;
  if (const auto reduced = without_common_factor(a, *b.term()))
    return reduced->factor * remainder(reduced->dividend, reduced->divisor);
  return b.term()->algebra->from_atom({FormulaOp::kRemainder, {a, b}});
}

Formula min(Formula a, Formula b) {
  if (!varies(a, b)) return fold(FormulaOp::kMin, a, b);
  if (never_exceeds(a, b)) return a;
  return never_exceeds(b, a) ? b : symmetric_atom(FormulaOp::kMin, a, b);
}

Formula max(Formula a, Formula b) {
  if (!varies(a, b)) return fold(FormulaOp::kMax, a, b);
  if (never_exceeds(b, a)) return a;
  return never_exceeds(a, b) ? b : symmetric_atom(FormulaOp::kMax, a, b);
}

Formula round_to_bits(Formula a, int bits) {
  if (!varies(a, 0)) return fold(FormulaOp::kRoundToBits, a, 0, bits);
  // A power of two goes into the exponent.
  const std::int64_t content = std::gcd(a.term()->scale, a.term()->offset);
  if (const std::int64_t power = content & -content; power > 1)
    return power * round_to_bits(floor_divide(a, power), bits);
  const std::int64_t exact = std::int64_t{1} << bits;
  if (a.bounds().low >= -exact && a.bounds().high <= exact) return a;
  return a.term()->algebra->from_atom({FormulaOp::kRoundToBits, {a}}, bits);
}

Formula less(Formula a, Formula b) {
  if (!varies(a, b)) return fold(FormulaOp::kLess, a, b);
  if (a.bounds().high < b.bounds().low) return 1;
  if (never_exceeds(b, a)) return 0;
  const Formula difference = a - b;
  if (!difference.is_known()) return {};
  if (is_surely_within(difference, {INT64_MIN, -1})) return 1;
  return algebra_of(a, b)->from_atom({FormulaOp::kLess, {difference, 0}});
}

Formula at_most(Formula a, Formula b) { return opposite(less(b, a)); }

Formula equal(Formula a, Formula b) {
  if (!varies(a, b)) return fold(FormulaOp::kEqual, a, b);
  if (a == b) return 1;
  if (is_empty(intersection(a.bounds(), b.bounds()))) return 0;
  const Formula difference = a - b;
  if (difference.term() == nullptr) return equal(difference, 0);
  if (const Formula reduced = algebra_of(a, b)->with_equalities(difference); reduced.is_constant())
    return equal(reduced, 0);
  if (is_surely_within(difference, {0, 0})) return 1;
  if (is_surely_within(difference, {1, INT64_MAX}) || is_surely_within(difference, {INT64_MIN, -1}))
    return 0;
  const Term& term = *difference.term();
  if (term.offset % term.scale != 0) return 0;
  return term.algebra->from_atom(
      {FormulaOp::kEqual, {term.algebra->core_of(term), -term.offset / term.scale}});
}

Formula both(Formula a, Formula b) {
  if (a == 0 || b == 1 || a == b) return a;
  if (b == 0 || a == 1) return b;
  return varies(a, b) ? symmetric_atom(FormulaOp::kMin, a, b) : Formula();
}

Formula either(Formula a, Formula b) {
  if (a == 1 || b == 0 || a == b) return a;
  if (b == 1 || a == 0) return b;
  return varies(a, b) ? symmetric_atom(FormulaOp::kMax, a, b) : Formula();
}

Formula choose(Formula condition, Formula if_true, Formula if_false) {
  if (condition.is_constant()) return condition.constant() != 0 ? if_true : if_false;
  if (if_true == if_false) return if_true;
  if (!condition.is_known() || !if_true.is_known() || !if_false.is_known()) return {};
  return condition.term()->algebra->from_atom({FormulaOp::kChoose, {condition, if_true, if_false}});
}

void cancel_common(Formulas& a, Formulas& b) {
  std::erase_if(a, [&](Formula factor) {
    const auto twin = std::ranges::find(b, factor);
    if (twin == b.end() || !is_surely_within(factor, {1, INT64_MAX})) return false;
    b.erase(twin);
    return true;
  });
}

Formula same_count(Formulas a, Formulas b) {
  const Formula count = product(a);
  const Formula other_count = product(b);
  if (!varies(count, other_count) || count == other_count) return equal(count, other_count);
  std::erase(a, 1);
  std::erase(b, 1);
  // Axis by axis, each question is mostly about one dim, and so can be settled by search.
  if (a.size() == b.size()) {
    Formula all = 1;
    for (std::size_t axis = 0; axis < a.size(); ++axis) all = both(all, equal(a[axis], b[axis]));
    if (all.is_known() && all.at_witness() == 1) return all;
  }
  cancel_common(a, b);
  const Formula rest = product(a);
  return equal(rest, product(b));
}

Formula apply_step(const FormulaStep& step, absl::Span<const Formula> earlier,
                   absl::Span<const Formula> dims) {
  const auto operand = [&](int i) { return earlier[step.operands[i]]; };
  switch (step.op) {
    case FormulaOp::kConstant: return step.value;
    case FormulaOp::kDim: return dims[step.value];
    case FormulaOp::kAdd: return operand(0) + operand(1);
    case FormulaOp::kMultiply: return operand(0) * operand(1);
    case FormulaOp::kFloorDivide: return floor_divide(operand(0), operand(1));
    case FormulaOp::kRemainder: return remainder(operand(0), operand(1));
    case FormulaOp::kMin: return min(operand(0), operand(1));
    case FormulaOp::kMax: return max(operand(0), operand(1));
    case FormulaOp::kLess: return less(operand(0), operand(1));
    case FormulaOp::kEqual: return equal(operand(0), operand(1));
    case FormulaOp::kChoose: return choose(operand(0), operand(1), operand(2));
    case FormulaOp::kRoundToBits: return round_to_bits(operand(0), static_cast<int>(step.value));
  }
  return {};
}

}  // namespace memplan
