#pragma once

#include <deque>
#include <set>
#include <string>

#include "planner/shapes/formula_call.h"

namespace memplan::shapes {

// Gives facts their traces. It has nothing to do unless the graph's inputs have some.
class Tracer {
 public:
  // `distrusted` operators are treated as having no formula.
  Tracer(Interpreter& interpreter, std::set<std::string> distrusted)
      : interpreter_(interpreter), distrusted_(std::move(distrusted)) {}

  // Once the node's ordinary rule has run.
  void trace(Call& call);

  // Nothing if they are unknown at the witness, or if their number may change.
  std::optional<Elements> contents_of(Fact& fact);
  // Whether what the witness tells of the contents may differ at other sizes.
  bool contents_vary(Fact& fact);
  bool captures_vary(const Call& call) const;
  bool distrusts(const Call& call) const { return distrusted_.contains(call.op().name); }

  // `formulas` may be absent, or partly unknown; the call is then named, unless `gap` is given.
  void set_dims(const Call& call, Fact& fact, std::optional<Formulas> formulas,
                const std::string* gap = nullptr);
  void set_input_dims(Fact& fact, Formulas formulas, const std::string* gap);
  // Gives sizes to the dims that the fact lacks, as a hint does.
  void fill_unknown_dims(const Call& call, Fact& fact, const Dims& sizes,
                         const std::optional<Formulas>& formulas);
  // What holds for both facts, where control flow joins.
  Fact join(const Call& call, const Fact& a, const Fact& b);

  // In a subgraph that may not run, a node's requirements say nothing of the model's valid sizes.
  void enter_uncertain_code() { ++uncertainty_; }
  void leave_uncertain_code() { --uncertainty_; }

 private:
  void apply_formula_rule(Call& call);
  bool run_formula_rule(const Call& call, FormulaCall& formulas) const;
  void set_contents(const Call& call, Fact& fact, const std::optional<Formulas>& formulas);
  void require_conditions(const Call& call, const FormulaCall& formulas);
  void evaluate(Fact& fact);
  const std::string* gap_of(const Call& call);

  Interpreter& interpreter_;
  std::set<std::string> distrusted_;
  int uncertainty_ = 0;
  std::deque<Trace> traces_;
};

}  // namespace memplan::shapes
