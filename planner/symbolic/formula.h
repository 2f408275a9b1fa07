#pragma once

#include <cstdint>
#include <vector>

#include <absl/types/span.h>

#include "schema/plan/formula_steps.h"

namespace memplan {

struct Term;

// An integer that may depend on a profile's dims: a constant, a term of an Algebra, or unknown.
//
// Formulas are kept in a normal form, so that most equal ones are the same term. Whatever involves
// an unknown, overflows or grows too large is unknown. Results hold at the algebra's valid points.
class Formula {
 public:
  Formula() = default;
  Formula(std::int64_t constant)
      : constant_(constant), is_known_(true) {}  // Implicit, for `2 * n`.
  static Formula of(const Term& term);

  bool is_known() const { return is_known_; }
  bool is_constant() const { return is_known_ && term_ == nullptr; }
  std::int64_t constant() const { return constant_; }
  const Term* term() const { return term_; }  // Null unless it varies.

  // These two need a known formula.
  Interval bounds() const;  // Quick, and not always tight.
  std::int64_t at_witness() const;

  // Compares forms; equal() compares values.
  bool operator==(const Formula&) const = default;

 private:
  const Term* term_ = nullptr;
  std::int64_t constant_ = 0;
  bool is_known_ = false;
};

using Formulas = std::vector<Formula>;

Formula operator+(Formula a, Formula b);
Formula operator-(Formula a, Formula b);
Formula operator-(Formula a);
Formula operator*(Formula a, Formula b);
Formula product(absl::Span<const Formula> factors);

// For a positive divisor. Where one that varies is not, the result means nothing.
Formula floor_divide(Formula a, Formula b);
Formula ceil_divide(Formula a, Formula b);
Formula truncating_divide(Formula a, Formula b);
Formula remainder(Formula a, Formula b);

Formula min(Formula a, Formula b);
Formula max(Formula a, Formula b);
Formula round_to_bits(Formula a, int bits);

// Conditions are formulas that are 1 or 0.
Formula less(Formula a, Formula b);
Formula at_most(Formula a, Formula b);
Formula equal(Formula a, Formula b);
Formula both(Formula a, Formula b);
Formula either(Formula a, Formula b);
inline Formula opposite(Formula condition) { return 1 - condition; }
Formula choose(Formula condition, Formula if_true, Formula if_false);

// Takes the factors that both lists have, and that are surely positive, out of both.
void cancel_common(Formulas& a, Formulas& b);
// A condition that is enough for two shapes to have the same number of elements.
Formula same_count(Formulas a, Formulas b);

// Applies one step's operation to formulas.
Formula apply_step(const FormulaStep& step, absl::Span<const Formula> earlier,
                   absl::Span<const Formula> dims);

}  // namespace memplan
