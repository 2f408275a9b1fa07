#pragma once

#include "planner/shapes/formula_call.h"

// The fused layers that ONNX Runtime's model builders write.
namespace memplan::shapes::fusion {

void low_bit_qkv(FormulaCall& call);
void project_to_n(FormulaCall& call);
void project_by_rows(FormulaCall& call);
void router_projection(FormulaCall& call);
void gated_unit(FormulaCall& call);
void mix_branches(FormulaCall& call);
void low_rank_mix(FormulaCall& call);
void gather_packed(FormulaCall& call);
void ngram_hashes(FormulaCall& call);
void all_like_second_input(FormulaCall& call);
void float8_gemm(FormulaCall& call);

}  // namespace memplan::shapes::fusion
