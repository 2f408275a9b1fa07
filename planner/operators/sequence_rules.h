#pragma once

#include "planner/shapes/formula_call.h"

// ONNX's inference keeps one shape for all of a sequence's members. These keep each member's.
namespace memplan::shapes::sequences {

void empty(Call& call);
void construct(Call& call);
void insert(Call& call);
void erase(Call& call);
void split(Call& call);
void length(Call& call);
void length_formula(FormulaCall& call);
void at(FormulaCall& call);
void concat(FormulaCall& call);

}  // namespace memplan::shapes::sequences
