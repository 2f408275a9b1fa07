#pragma once

#include "planner/assign/order/tasks.h"

namespace memplan::order {

// A peak that no order can go below: the most that any one task needs, together with the blocks
// that are written before it and read after it in every order. With `parts_are_free`, the bound
// also holds for any choice of Concat, Split and Slice parts.
Bytes peak_bound(const TaskGraph& graph, bool parts_are_free);

}  // namespace memplan::order
