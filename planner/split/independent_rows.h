#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/shapes/symbolic_shapes.h"

namespace memplan::split {

// Running the model on some rows of these inputs gives just those rows of every output. Rows lie
// along the first axis, and the other inputs are the same for all rows.
struct IndependentRows {
  std::string dim;
  std::vector<std::string> inputs;
};

// The independent dim that is the first axis of the model's first input that has such an axis.
std::optional<std::size_t> batch_dim_of(const Graph& graph, const SymbolicShapes& symbolic);

// `symbolic` must have that dim from 1 up. An error says where the proof fails.
absl::StatusOr<IndependentRows> prove_independent_rows(const Model& model,
                                                       const SymbolicShapes& symbolic,
                                                       std::size_t dim);

}  // namespace memplan::split
