#pragma once

#include "planner/shapes/formula_call.h"

// ONNX Runtime's operators that embed, route, pack or hash tokens.
namespace memplan::shapes::tokens {

void torch_embedding(FormulaCall& call);
void word_embedding(FormulaCall& call);
void route(FormulaCall& call);
void remove_padding(FormulaCall& call);
void packed_ngram_hashes(FormulaCall& call);
void unique(FormulaCall& call);
void time_warp(FormulaCall& call);
void gated_position_bias(FormulaCall& call);

}  // namespace memplan::shapes::tokens
