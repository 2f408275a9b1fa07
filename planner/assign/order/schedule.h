#pragma once

#include <vector>

#include "planner/assign/order/tasks.h"

namespace memplan::order {

struct Schedule {
  std::vector<NodeId> order;  // Of all nodes.
  bool is_optimal = false;    // For the task graph.
};

// Stops when it meets `bound`, has a proof, or has spent `work`. Deterministic.
Schedule schedule(const Graph& graph, const TaskGraph& tasks, Bytes bound, std::int64_t work);

}  // namespace memplan::order
