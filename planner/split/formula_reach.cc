#include "planner/split/formula_reach.h"

namespace memplan::split {
namespace {

constexpr int kOpsetOfIntegerComparisons = 10;

}  // namespace

bool has_operator(FormulaOp op, int opset) {
  switch (op) {
    case FormulaOp::kConstant:
    case FormulaOp::kAdd:
    case FormulaOp::kMultiply:
    case FormulaOp::kFloorDivide: return true;
    case FormulaOp::kDim:
    case FormulaOp::kRoundToBits: return false;
    default: return opset >= kOpsetOfIntegerComparisons;
  }
}

FormulaReach::FormulaReach(const Graph& graph, const SymbolicShapes& symbolic, int opset)
    : domain_(symbolic.algebra->domain()), opset_(opset) {
  for (const GraphInput& input : graph.inputs) {
    const Formulas& dims = symbolic.shapes[input.tensor].formulas;
    for (std::int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      const Term* term = dims[axis].term();
      if (term == nullptr || domain_.steps()[term->core].op != FormulaOp::kDim) continue;
      const Source source{input.tensor, axis, term->scale, term->offset};
      Source& known = sources_.try_emplace(term->core, source).first->second;
      if (term->step == term->core && (known.scale != 1 || known.offset != 0)) known = source;
    }
  }
}

bool FormulaReach::has(Formula formula) {
  return formula.is_known() && (formula.is_constant() || has_step(formula.term()->step));
}

bool FormulaReach::has(const Formulas& formulas) {
  return std::ranges::all_of(formulas, [&](Formula formula) { return has(formula); });
}

bool FormulaReach::has_step(FormulaId wanted) {
  for (auto id = static_cast<FormulaId>(is_within_.size()); id <= wanted; ++id) {
    const FormulaStep& step = domain_.steps()[id];
    bool is_computable = has_operator(step.op, opset_);
    for (int i = 0; i < operand_count(step.op); ++i)
      is_computable = is_computable && is_within_[step.operands[i]];
    is_within_.push_back(is_computable || sources_.contains(id));
  }
  return is_within_[wanted];
}

const FormulaReach::Source* FormulaReach::source_of(FormulaId step) const {
  const auto found = sources_.find(step);
  return found == sources_.end() ? nullptr : &found->second;
}

}  // namespace memplan::split
