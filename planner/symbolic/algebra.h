#pragma once

#include <deque>
#include <string>

#include "planner/symbolic/domain.h"
#include "planner/symbolic/formula.h"
#include "planner/symbolic/polynomial.h"
#include "planner/symbolic/search.h"

namespace memplan {

class Algebra;

// A formula that varies. It equals scale * core + offset, and formulas that differ only in those
// two numbers share their core, so a condition on one bounds them all.
struct Term {
  Algebra* algebra = nullptr;
  Polynomial polynomial;
  FormulaId step = kNoFormula;
  FormulaId core = kNoFormula;
  std::int64_t scale = 1;
  std::int64_t offset = 0;
};

// A formula that is no sum or product.
struct Atom {
  FormulaOp op = FormulaOp::kDim;
  std::array<Formula, 3> operands;
};

enum class Effort : std::int64_t { kQuick = 200'000, kThorough = 10'000'000 };  // In steps.

// Owns the terms of one profile, and the domain of valid sizes that they are about.
class Algebra {
 public:
  Algebra() = default;
  Algebra(const Algebra&) = delete;
  Algebra& operator=(const Algebra&) = delete;

  Formula add_dim(Interval range);
  // From now on, only sizes at which `formula` is in `allowed` are valid. `formula` must vary.
  void require(Formula formula, Interval allowed, const std::string& reason, bool is_limit = false);

  void set_witness(Point witness);

  Domain& domain() { return domain_; }
  const Domain& domain() const { return domain_; }
  FormulaId step_of(Formula formula);  // kNoFormula if unknown.

  // Remembered, since a model asks the same of layer after layer.
  const Maximum& maximum(FormulaId step, std::optional<std::int64_t> enough, Effort effort);
  // Once its searches have taken so many more steps, each gives up at once with a loose bound.
  void limit_work(std::int64_t steps) { work_left_ = steps; }
  bool is_out_of_work() const { return work_left_ <= 0; }

  // For the operations of formula.h.
  Formula from_polynomial(const std::optional<Polynomial>& polynomial);
  Formula from_atom(const Atom& atom, std::int64_t value = 0);
  Formula core_of(const Term& term);
  // The same value at valid points, with the atoms that required equalities define replaced.
  Formula with_equalities(Formula formula);
  const Atom* atom_in(const Monomial& monomial) const;  // Null unless it is one atom.

 private:
  Formula from_step(FormulaId step, const Atom& atom);
  FormulaId emit(FormulaOp op, FormulaId a, FormulaId b);
  FormulaId emit_core(const Polynomial& polynomial, std::int64_t scale);
  void note_equality(Formula zero);
  std::optional<Polynomial> with_fewer_terms(const Polynomial& polynomial);

  Domain domain_;
  std::int64_t work_left_ = INT64_MAX;
  std::deque<Term> terms_;
  std::map<Polynomial, Formula> formulas_;
  std::map<FormulaId, Atom> atoms_;
  std::map<FormulaId, Formula> definitions_;  // Of atoms.
  std::map<std::tuple<FormulaId, std::optional<std::int64_t>, Effort>, Maximum> maxima_;
};

// Of a known formula.
Polynomial polynomial_of(Formula formula);

}  // namespace memplan
