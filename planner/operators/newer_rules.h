#pragma once

#include "planner/shapes/formula_call.h"

// Operators that ONNX added or changed after the release that is linked, from its specification.
namespace memplan::shapes::newer {

void gemm(FormulaCall& call);
void grouped_matmul(FormulaCall& call);
void pack(FormulaCall& call);
void unpack(FormulaCall& call);
void dequantize_packed(FormulaCall& call);

}  // namespace memplan::shapes::newer
