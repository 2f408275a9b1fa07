#pragma once

#include "planner/shapes/formula_call.h"

// The contents of shape arithmetic at every size. Empty where they have no formula.
namespace memplan::shapes::value_formulas {

Elements unchanged(Call& call, int output);
Elements moved(Call& call, int output);
Elements joined(Call& call, int output);
Elements scattered(Call& call, int output);
Elements cast(Call& call, int output);
Elements add(Call& call, int output);
Elements subtract(Call& call, int output);
Elements multiply(Call& call, int output);
Elements divide(Call& call, int output);
Elements minimum(Call& call, int output);
Elements maximum(Call& call, int output);
Elements reduce_sum(Call& call, int output);
Elements reduce_product(Call& call, int output);
Elements reduce_min(Call& call, int output);
Elements reduce_max(Call& call, int output);
Elements equal(Call& call, int output);
Elements not_equal(Call& call, int output);
Elements less(Call& call, int output);
Elements less_or_equal(Call& call, int output);
Elements greater(Call& call, int output);
Elements greater_or_equal(Call& call, int output);
Elements negate(Call& call, int output);
Elements floor(Call& call, int output);
Elements ceil(Call& call, int output);
Elements absolute(Call& call, int output);
Elements relu(Call& call, int output);
Elements logical_not(Call& call, int output);
Elements where(Call& call, int output);
Elements modulo(Call& call, int output);
Elements power(Call& call, int output);
Elements clip(Call& call, int output);
Elements range(Call& call, int output);

}  // namespace memplan::shapes::value_formulas
