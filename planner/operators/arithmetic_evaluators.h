#pragma once

#include "planner/shapes/call.h"

// Only operations whose result is the same on every machine: a Log that is off by one bit could
// size a tensor one element short.
namespace memplan::shapes::values {

Values where(Call& call, int output);
Values clip(Call& call, int output);
Values cumulative_sum(Call& call, int output);
Values range(Call& call, int output);
Values add(Call& call, int output);
Values subtract(Call& call, int output);
Values multiply(Call& call, int output);
Values divide(Call& call, int output);
Values modulo(Call& call, int output);
Values power(Call& call, int output);
Values bit_shift(Call& call, int output);
Values minimum(Call& call, int output);
Values maximum(Call& call, int output);
Values not_equal(Call& call, int output);
Values equal(Call& call, int output);
Values less(Call& call, int output);
Values less_or_equal(Call& call, int output);
Values greater(Call& call, int output);
Values greater_or_equal(Call& call, int output);
Values negate(Call& call, int output);
Values absolute(Call& call, int output);
Values floor(Call& call, int output);
Values ceil(Call& call, int output);
Values round(Call& call, int output);
Values square_root(Call& call, int output);
Values reciprocal(Call& call, int output);
Values relu(Call& call, int output);
Values sign(Call& call, int output);
Values logical_not(Call& call, int output);
Values reduce_sum(Call& call, int output);
Values reduce_product(Call& call, int output);
Values reduce_min(Call& call, int output);
Values reduce_max(Call& call, int output);

}  // namespace memplan::shapes::values
