#pragma once

#include "planner/shapes/formula_call.h"

// Operators that pick, repeat, rearrange or make elements.
namespace memplan::shapes::formulas {

void shape(FormulaCall& call);
void size(FormulaCall& call);
void reshape(FormulaCall& call);
void flatten(FormulaCall& call);
void squeeze(FormulaCall& call);
void unsqueeze(FormulaCall& call);
void transpose(FormulaCall& call);
void concat(FormulaCall& call);
void split(FormulaCall& call);
void slice(FormulaCall& call);
void gather(FormulaCall& call);
void gather_nd(FormulaCall& call);
void expand(FormulaCall& call);
void tile(FormulaCall& call);
void pad(FormulaCall& call);
void center_crop_pad(FormulaCall& call);
void resize(FormulaCall& call);
void depth_to_space(FormulaCall& call);
void space_to_depth(FormulaCall& call);
void of_given_shape(FormulaCall& call);
void range(FormulaCall& call);
void one_hot(FormulaCall& call);
void top_k(FormulaCall& call);
void non_zero(FormulaCall& call);
void compress(FormulaCall& call);
void unique(FormulaCall& call);
void non_max_suppression(FormulaCall& call);

Formulas concat_dims(FormulaCall& call, const std::vector<int>& inputs);

}  // namespace memplan::shapes::formulas
