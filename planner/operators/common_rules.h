#pragma once

#include "planner/operators/flow_call.h"
#include "planner/shapes/formula_call.h"

// Rules, and parts of rules, that several families have.
namespace memplan::operators {

// Formula rules.
inline void like_input(FormulaCall& call) { call.set(0, call.dims(0)); }
void all_like_input(FormulaCall& call);
void all_like_second_input(FormulaCall& call);
void broadcast_inputs(FormulaCall& call);

// Flows. The first broadcasts every input, and the second reads all but input 0 whole.
Flow elementwise_flow(const FlowCall& call);
inline Flow first_input_flow(const FlowCall& call) {
  return BlockFlow(call).cut(0, call.axis()).done();
}
Flow along_batch(const FlowCall& call);

// For shape rules. A shape operand may have unknown elements; it is nullopt if even their number is
// unknown.
std::optional<Values> shape_operand(const Call& call, int input);
std::optional<Dims> dims_operand(const Call& call, int input);
std::int64_t dim_from(Number value);
void set_values(Call& call, DatumType dtype, Dims dims, Values values);

// For formula rules.
Formula broadcast_dim(FormulaCall& call, Formula a, Formula b);
Formulas broadcast_dims(FormulaCall& call, Formulas a, Formulas b);
Formulas::iterator axis_in(Formulas& dims, const FormulaCall& call, std::int64_t fallback);
DatumType type_or(const FormulaCall& call, int input, DatumType fallback);

Ints first_axes(std::size_t count);
// The axes that a list of `count` operands is about.
Ints axes_or_first(Ints axes, std::size_t count);
std::int64_t from_back(const Dims& dims, std::size_t distance);  // 1 beyond the first axis.

}  // namespace memplan::operators
