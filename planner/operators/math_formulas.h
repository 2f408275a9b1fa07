#pragma once

#include "planner/shapes/formula_call.h"

// Operators that compute: element-wise ones, products and reductions.
namespace memplan::shapes::formulas {

void like_input(FormulaCall& call);
void like_second_input(FormulaCall& call);
void all_like_input(FormulaCall& call);
void broadcast(FormulaCall& call);
void batch_norm(FormulaCall& call);
void dynamic_quantize(FormulaCall& call);
void matmul(FormulaCall& call);
void qlinear_matmul(FormulaCall& call);
void gemm(FormulaCall& call);
void einsum(FormulaCall& call);
void reduce(FormulaCall& call);
void reduce_by_attribute(FormulaCall& call);
void arg_reduce(FormulaCall& call);
void determinant(FormulaCall& call);
void loss(FormulaCall& call);
void multinomial(FormulaCall& call);
void recurrent(FormulaCall& call);
void attention(FormulaCall& call);

Formulas broadcast_dims(FormulaCall& call, Formulas a, Formulas b);
Formulas matmul_dims(FormulaCall& call, Formulas a, Formulas b);
Formulas gemm_dims(FormulaCall& call, int second);  // Of input 0 and input `second`.

}  // namespace memplan::shapes::formulas
