// Proves facts about formulas, by the cheapest means that is enough.
//
// The formula's interval comes first, then the search of search.h, and then a split into the cases
// of a minimum or a maximum. A condition holds if the maximum of its opposite is 0. A shape's
// element count is maximized for each group of dims that share nothing, and the maxima are
// multiplied.
//
// The shape [n, 10 - n] over n = 1..9 has dims of up to 9 each, but its two dims form one group,
// and the search finds that it has at most 25 elements.

#include "planner/symbolic/bounds.h"

#include <algorithm>

#include "planner/symbolic/algebra.h"

namespace memplan {
namespace {

constexpr int kMostNestedCases = 5;

// Factors that are maximized together, since they share a dim or a limit.
struct Group {
  DimSet dims;
  Formulas factors;
};

std::vector<Group> independent_groups(const Domain& domain, const Formulas& factors) {
  std::vector<Group> groups;
  for (const Formula factor : factors) {
    if (factor.is_constant()) continue;
    Group merged{domain.with_tied(domain.dims_of(factor.term()->step), /*limits_only=*/true),
                 {factor}};
    std::erase_if(groups, [&](const Group& group) {
      if (!overlap(group.dims, merged.dims)) return false;
      merged.dims = united(merged.dims, group.dims);
      merged.factors.insert(merged.factors.end(), group.factors.begin(), group.factors.end());
      return true;
    });
    groups.push_back(std::move(merged));
  }
  return groups;
}

// Sums stay factors, since multiplying them out loosens intervals. Products are multiplied out, so
// that batch * seq is the very step that a limit bounds.
FormulaId product_step(Algebra& algebra, const Formulas& factors) {
  Formula monomials = 1;
  Formulas sums;
  for (const Formula factor : factors) {
    if (factor.term()->polynomial.size() == 1) {
      monomials = monomials * factor;
    } else {
      sums.push_back(factor);
    }
  }
  FormulaId step = algebra.step_of(monomials);
  for (const Formula sum : sums)
    step = algebra.domain().add_step({FormulaOp::kMultiply, {step, sum.term()->step, kNoFormula}});
  return step;
}

// The outermost minimum or maximum that is a term of its own.
const Polynomial::value_type* last_extreme(const Term& term) {
  const Polynomial::value_type* last = nullptr;
  for (const auto& entry : term.polynomial) {
    const Atom* atom = term.algebra->atom_in(entry.first);
    if (atom != nullptr && (atom->op == FormulaOp::kMin || atom->op == FormulaOp::kMax))
      last = &entry;
  }
  return last;
}

bool is_surely_at_most(Formula formula, std::int64_t limit, int cases_left = kMostNestedCases) {
  if (!formula.is_known()) return false;
  if (formula.bounds().high <= limit) return true;
  if (formula.is_constant()) return false;
  Algebra& algebra = *formula.term()->algebra;
  const Maximum& found = algebra.maximum(formula.term()->step, limit, Effort::kQuick);
  if (found.bound <= limit || found.reached > limit) return found.bound <= limit;

  // Intervals cannot see that a - max(a, b) is never positive, but each case can be put in its
  // place.
  const Polynomial::value_type* extreme = cases_left > 0 ? last_extreme(*formula.term()) : nullptr;
  if (extreme == nullptr) return false;
  const Atom atom = *algebra.atom_in(extreme->first);
  const std::int64_t factor = extreme->second;
  const Formula rest = formula - algebra.from_polynomial(Polynomial{*extreme});
  const auto holds_with = [&](Formula operand) {
    return is_surely_at_most(rest + factor * operand, limit, cases_left - 1);
  };
  const bool needs_both = (atom.op == FormulaOp::kMax) == (factor > 0);
  return needs_both ? holds_with(atom.operands[0]) && holds_with(atom.operands[1])
                    : holds_with(atom.operands[0]) || holds_with(atom.operands[1]);
}

std::int64_t highest(Formula formula) {
  if (formula.is_constant()) return formula.constant();
  return formula.term()
      ->algebra->maximum(formula.term()->step, std::nullopt, Effort::kThorough)
      .bound;
}

}  // namespace

bool is_surely_within(Formula formula, Interval allowed) {
  return is_surely_at_most(formula, allowed.high) &&
         (formula.bounds().low >= allowed.low || is_surely_at_most(-formula, -allowed.low));
}

Proof prove(Formula condition) {
  if (condition.term() == nullptr) return {condition.is_known() && condition.constant() != 0};
  const Term& term = *condition.term();
  const bool is_one_term = term.polynomial.size() == 1 && term.scale == 1;
  const Atom* atom = is_one_term ? term.algebra->atom_in(term.polynomial.begin()->first) : nullptr;
  if (atom != nullptr && atom->op == FormulaOp::kMin) {
    Proof first = prove(atom->operands[0]);
    return first.holds ? prove(atom->operands[1]) : first;
  }
  if (atom != nullptr && atom->op == FormulaOp::kMax &&
      (always(atom->operands[0]) || always(atom->operands[1])))
    return {true};
  const FormulaId fails = term.algebra->step_of(opposite(condition));
  if (fails == kNoFormula) return {};
  const Maximum& found = term.algebra->maximum(fails, 0, Effort::kThorough);
  return {found.bound <= 0, found.reached > 0 ? std::optional(found.at) : std::nullopt};
}

std::optional<std::int64_t> only_value(Formula formula) {
  if (formula.is_constant()) return formula.constant();
  if (!formula.is_known() || !always(equal(formula, formula.at_witness()))) return std::nullopt;
  return formula.at_witness();
}

Interval range_of(Formula formula) {
  const Formula negated = -formula;
  return {negated.is_known() ? -highest(negated) : formula.bounds().low, highest(formula)};
}

std::optional<LargestShape> largest_shape(const Formulas& dims) {
  if (!std::ranges::all_of(dims, &Formula::is_known)) return std::nullopt;
  LargestShape largest;
  Formula count = 1;
  Algebra* algebra = nullptr;
  for (const Formula dim : dims) {
    largest.dims.push_back(dim.at_witness());
    count = count * dim.at_witness();
    if (dim.at_witness() < dim.bounds().high) algebra = dim.term()->algebra;
  }
  if (algebra != nullptr) {
    const Domain& domain = algebra->domain();
    Point at = domain.witness();
    count = 1;
    for (const Formula dim : dims) count = count * (dim.is_constant() ? dim : 1);
    for (const Group& group : independent_groups(domain, dims)) {
      const FormulaId step = product_step(*algebra, group.factors);
      if (step == kNoFormula) return std::nullopt;
      const Maximum& found = algebra->maximum(step, std::nullopt, Effort::kThorough);
      count = count * found.bound;
      for (const int dim : group.dims) at[dim] = found.at[dim];
    }
    if (at != domain.witness()) {
      const std::vector<Interval> values = domain.evaluate(at);
      for (std::size_t axis = 0; axis < dims.size(); ++axis) {
        if (!dims[axis].is_constant()) largest.dims[axis] = values[dims[axis].term()->step].low;
      }
      largest.at = std::move(at);
    }
  }
  if (!count.is_known()) return std::nullopt;
  largest.count = count.constant();
  return largest;
}

}  // namespace memplan
