#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include "planner/model/graph.h"

// The verifier. It takes names, shapes and attributes from the reader, and works out captures,
// lifetimes and aliases with no code from the planner.
namespace memplan::verify {

struct Liveness {
  std::vector<std::vector<TensorId>> reads;  // By NodeId, captures included.
  std::vector<std::int64_t> born;            // By TensorId; -1 if it exists before the run.
  std::vector<std::int64_t> last_needed;     // By TensorId; the number of steps if needed after it.
};

// Fails if the order runs a node before something that it reads.
absl::StatusOr<Liveness> derive_liveness(const Graph& graph, const std::vector<NodeId>& order);

}  // namespace memplan::verify
