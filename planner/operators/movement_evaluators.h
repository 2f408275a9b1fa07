#pragma once

#include "planner/shapes/call.h"

// Operators that pick, repeat or rearrange elements. Unknown ones are carried along.
namespace memplan::shapes::values {

Values unchanged(Call& call, int output);
Values expand(Call& call, int output);
Values tile(Call& call, int output);
Values slice(Call& call, int output);
Values split(Call& call, int output);
Values transpose(Call& call, int output);
Values concat(Call& call, int output);
Values gather(Call& call, int output);
Values constant_of_shape(Call& call, int output);
Values pad(Call& call, int output);
Values scatter_into_vector(Call& call, int output);
Values non_zero(Call& call, int output);

}  // namespace memplan::shapes::values
