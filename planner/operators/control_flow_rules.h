#pragma once

#include "planner/shapes/call.h"

// Operators that run subgraphs.
namespace memplan::shapes::rules {

void if_rule(Call& call);
void scan(Call& call);
void loop(Call& call);

}  // namespace memplan::shapes::rules
