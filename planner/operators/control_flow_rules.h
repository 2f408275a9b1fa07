#pragma once

#include "planner/shapes/formula_call.h"

// Operators that run subgraphs.
namespace memplan::shapes::rules {

void if_rule(Call& call);
void either_branch(FormulaCall& call);
void scan(Call& call);
void loop(Call& call);

}  // namespace memplan::shapes::rules
