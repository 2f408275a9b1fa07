#pragma once

#include <vector>

#include "planner/assign/order/tasks.h"

namespace memplan::order {

struct Schedule {
  std::vector<NodeId> order;  // Of all nodes.
  bool is_optimal = false;    // For the task graph.
};

// Starts from the best depth-first order, then searches ever larger windows around the peak until
// it meets `bound`, proves the peak's region optimal, or has spent `work`. Deterministic.
Schedule schedule(const Graph& graph, const TaskGraph& tasks, Bytes bound, std::int64_t work);

}  // namespace memplan::order
