#pragma once

#include "planner/assign/order/tasks.h"

namespace memplan::order {

// The best of the file order and a few depth-first orders; the file order wins ties. Linear time.
Timeline best_first_order(const TaskGraph& graph);

}  // namespace memplan::order
