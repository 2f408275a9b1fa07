#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/shapes/symbolic_shapes.h"

namespace memplan::split {

// With a batch of one and a mask of ones, giving the model's state a prompt in pieces has the same
// result as giving it whole. The inputs and all the outputs have the tokens on axis 1. A piece's
// mask is the start of the whole one.
struct PromptPieces {
  std::string dim;
  std::vector<std::string> inputs = {};
  std::string mask = {};  // Empty if the model has none.
};

// An error says where the proof fails.
absl::StatusOr<PromptPieces> prove_prompt_pieces(const Model& model,
                                                 const SymbolicShapes& symbolic);

}  // namespace memplan::split
