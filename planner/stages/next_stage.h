#pragma once

#include <absl/container/flat_hash_set.h>

#include "planner/stages/model_parts.h"

namespace memplan::stages {

// What to do with the nodes of a block that are left.
struct Round {
  Nodes stage;         // These can run now.
  Nodes instructions;  // And these after them.
  Nodes later;
  Names unsized;  // Outputs of the stage that must not lie in its arena.
};

struct RoundRules {
  const absl::flat_hash_set<const onnx::NodeProto*>& kept_whole;  // Never instructions.
  bool may_divide = true;
  bool is_in_loop = false;
  bool keeps_small_loops = false;
};

// Also marks the nodes that are portable, which are then in none of the lists.
Round choose_round(const TracedPart& rest, const RoundRules& rules, ModelParts& parts);

// The most that an operator can give on an axis whose size the data decides, if there is a most.
std::optional<Interval> natural_range(const TracedPart& part, const std::string& tensor,
                                      std::size_t axis);

}  // namespace memplan::stages
