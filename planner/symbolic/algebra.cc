// Keeps each formula once, as a polynomial over atoms.
//
// An atom is a dim, or an operation that is no sum or product, such as a floor division. Two
// formulas with the same polynomial are the same term, so most equalities are settled by comparing
// pointers. Each term is also emitted as steps of the domain, where it can be bounded and stored in
// a plan.
//
// With the atoms n and q = floor(n / 2), both 2 * (n + q) + 4 and (n + 2) * 2 + q + q become
// 2n + 2q + 4. Its core is n + q, so a condition that it is at most 100 bounds n + q by 48.

#include "planner/symbolic/algebra.h"

#include <algorithm>

#include "planner/symbolic/bounds.h"

namespace memplan {
namespace {

// The values of x at which scale * x + offset is in `allowed`.
Interval solve(Interval allowed, std::int64_t scale, std::int64_t offset) {
  using Wide = __int128;
  Wide low = Wide{allowed.low} - offset;
  Wide high = Wide{allowed.high} - offset;
  if (scale < 0) std::tie(low, high) = std::pair(-high, -low);
  const Wide divisor = scale < 0 ? -Wide{scale} : scale;
  const auto round_down = [&](Wide value) {
    return value / divisor - (value % divisor < 0 ? 1 : 0);
  };
  const auto narrowed = [](Wide value) {
    return static_cast<std::int64_t>(std::clamp<Wide>(value, INT64_MIN, INT64_MAX));
  };
  return {narrowed(-round_down(-low)), narrowed(round_down(high))};
}

}  // namespace

Polynomial polynomial_of(Formula formula) {
  return formula.term() != nullptr ? formula.term()->polynomial
                                   : constant_polynomial(formula.constant());
}

Formula Algebra::add_dim(Interval range) { return from_step(domain_.add_dim(range), {}); }

void Algebra::require(Formula formula, Interval allowed, const std::string& reason, bool is_limit) {
  if (is_point(allowed) && with_equalities(formula) == allowed.low) return;
  if (is_surely_within(formula, allowed)) return;
  if (is_point(allowed)) note_equality(with_equalities(formula - allowed.low));
  const Term& term = *formula.term();
  domain_.add_condition({term.core, solve(allowed, term.scale, term.offset), reason}, is_limit);
  maxima_.clear();
}

// Search cannot chain a == b and b == c over wide ranges, so each equality also defines one atom.
void Algebra::note_equality(Formula zero) {
  if (zero.term() == nullptr) return;
  const Polynomial polynomial = polynomial_of(core_of(*zero.term()));
  if (zero.term()->offset % zero.term()->scale != 0) return;
  const Formula balanced = core_of(*zero.term()) + zero.term()->offset / zero.term()->scale;
  for (auto term = polynomial.rbegin(); term != polynomial.rend(); ++term) {
    const auto& [monomial, coefficient] = *term;
    if (monomial.size() != 1 || std::abs(coefficient) != 1) continue;
    const auto has_it = [&](const auto& other) {
      return std::ranges::count(other.first, monomial[0]) > 0;
    };
    if (std::ranges::count_if(polynomial, has_it) > 1) continue;
    const Formula definition = from_polynomial(Polynomial{{monomial, 1}}) - coefficient * balanced;
    if (definition.is_known() && std::ranges::none_of(polynomial_of(definition), has_it))
      definitions_.emplace(monomial[0], definition);
    return;
  }
}

Formula Algebra::with_equalities(Formula formula) {
  if (formula.term() == nullptr || definitions_.empty()) return formula;
  const auto is_defined = [&](FormulaId atom) { return definitions_.contains(atom); };
  // Bounded, since the normal form may bring back an atom that was replaced.
  for (std::size_t round = 0; round <= definitions_.size() && formula.term() != nullptr; ++round) {
    Formula replaced = 0;
    for (const auto& [monomial, coefficient] : formula.term()->polynomial) {
      Formula term = coefficient;
      for (const FormulaId atom : monomial)
        term = term * (is_defined(atom) ? definitions_.at(atom)
                                        : from_polynomial(Polynomial{{{atom}, 1}}));
      replaced = replaced + term;
    }
    if (replaced == formula) break;
    formula = replaced;
  }
  return formula;
}

void Algebra::set_witness(Point witness) {
  domain_.set_witness(std::move(witness));
  maxima_.clear();
}

FormulaId Algebra::step_of(Formula formula) {
  if (formula.is_constant()) return domain_.add_step({.value = formula.constant()});
  return formula.is_known() ? formula.term()->step : kNoFormula;
}

const Maximum& Algebra::maximum(FormulaId step, std::optional<std::int64_t> enough, Effort effort) {
  const auto [entry, is_new] = maxima_.try_emplace({step, enough, effort});
  if (is_new) {
    entry->second =
        maximize(domain_, step, enough, std::min(static_cast<std::int64_t>(effort), work_left_));
    work_left_ -= entry->second.work;
  }
  // Dims may have been added since.
  Point& at = entry->second.at;
  at.insert(at.end(), domain_.witness().begin() + std::ssize(at), domain_.witness().end());
  return entry->second;
}

const Atom* Algebra::atom_in(const Monomial& monomial) const {
  return monomial.size() == 1 ? &atoms_.at(monomial[0]) : nullptr;
}

FormulaId Algebra::emit(FormulaOp op, FormulaId a, FormulaId b) {
  return domain_.add_step({op, {a, b, kNoFormula}});
}

FormulaId Algebra::emit_core(const Polynomial& polynomial, std::int64_t scale) {
  std::optional<FormulaId> sum;
  for (const auto& [monomial, coefficient] : polynomial) {
    if (monomial.empty()) continue;
    FormulaId term = monomial[0];
    for (std::size_t i = 1; i < monomial.size(); ++i)
      term = emit(FormulaOp::kMultiply, term, monomial[i]);
    if (coefficient != scale) term = emit(FormulaOp::kMultiply, term, step_of(coefficient / scale));
    sum = sum ? emit(FormulaOp::kAdd, *sum, term) : term;
  }
  return *sum;
}

// x = c * floor(x / c) + x % c, so either of those two can stand for the other. The shorter sum has
// the tighter intervals: n + (-n % 7) is 7 * ceil(n / 7).
std::optional<Polynomial> Algebra::with_fewer_terms(const Polynomial& polynomial) {
  if (varying_terms(polynomial) < 2) return std::nullopt;
  for (const auto& [monomial, coefficient] : polynomial) {
    const Atom* atom = atom_in(monomial);
    if (atom == nullptr || !atom->operands[1].is_constant()) continue;
    const Formula x = atom->operands[0];
    const std::int64_t c = atom->operands[1].constant();
    const bool is_remainder = atom->op == FormulaOp::kRemainder;
    if (!is_remainder && (atom->op != FormulaOp::kFloorDivide || coefficient % c != 0)) continue;
    const Formula counterpart = is_remainder ? c * floor_divide(x, c) : remainder(x, c);
    if (!counterpart.is_known()) continue;
    const std::int64_t factor = is_remainder ? coefficient : coefficient / c;
    std::optional<Polynomial> other = polynomial;
    other->erase(monomial);
    other = add_scaled(*std::move(other), factor, polynomial_of(x));
    if (other) other = add_scaled(*std::move(other), -factor, polynomial_of(counterpart));
    if (other && varying_terms(*other) < varying_terms(polynomial)) return other;
  }
  return std::nullopt;
}

Formula Algebra::from_polynomial(const std::optional<Polynomial>& polynomial) {
  if (!polynomial) return {};
  if (varying_terms(*polynomial) == 0) return constant_term(*polynomial);
  if (const auto found = formulas_.find(*polynomial); found != formulas_.end())
    return found->second;

  Formula formula;
  if (const std::optional<Polynomial> shorter = with_fewer_terms(*polynomial)) {
    formula = from_polynomial(shorter);
  } else {
    Term term{this,
              *polynomial,
              kNoFormula,
              kNoFormula,
              content_of(*polynomial),
              constant_term(*polynomial)};
    term.core = emit_core(*polynomial, term.scale);
    term.step = term.core;
    if (term.scale != 1) term.step = emit(FormulaOp::kMultiply, term.step, step_of(term.scale));
    if (term.offset != 0) term.step = emit(FormulaOp::kAdd, term.step, step_of(term.offset));
    if (term.step != kNoFormula) formula = Formula::of(terms_.emplace_back(std::move(term)));
  }
  formulas_.emplace(*polynomial, formula);
  return formula;
}

Formula Algebra::from_step(FormulaId step, const Atom& atom) {
  if (step == kNoFormula) return {};
  if (is_point(domain_.bounds(step))) return domain_.bounds(step).low;
  atoms_.emplace(step, atom);
  return from_polynomial(Polynomial{{{step}, 1}});
}

Formula Algebra::from_atom(const Atom& atom, std::int64_t value) {
  FormulaStep step{.op = atom.op, .value = value};
  for (int i = 0; i < operand_count(atom.op); ++i) step.operands[i] = step_of(atom.operands[i]);
  // Steps are evaluated at invalid sizes too.
  const bool divides = atom.op == FormulaOp::kFloorDivide || atom.op == FormulaOp::kRemainder;
  if (divides && atom.operands[1].bounds().low < 1)
    step.operands[1] = emit(FormulaOp::kMax, step.operands[1], step_of(1));
  return from_step(domain_.add_step(step), atom);
}

Formula Algebra::core_of(const Term& term) {
  Polynomial core;
  for (const auto& [monomial, coefficient] : term.polynomial) {
    if (!monomial.empty()) core[monomial] = coefficient / term.scale;
  }
  return from_polynomial(core);
}

}  // namespace memplan
