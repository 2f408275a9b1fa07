#pragma once

#include <cstdint>

#include "schema/pack/instance.h"

namespace memplan::packing {

// The number of pairs of items that are live together, which is what first_fit costs.
std::int64_t count_conflicts(const Instance& instance);

// Fixed items, then the others from the largest down, each into the lowest gap that holds it.
// Once interrupted it stacks what is left on top, so the result is always whole.
Solution first_fit(const Instance& instance, const Interrupt& interrupt);

}  // namespace memplan::packing
