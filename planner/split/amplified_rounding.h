#pragma once

#include <optional>

#include <absl/functional/function_ref.h>

#include <memplan/schema.h>

#include "planner/model/model.h"

namespace memplan::split {

// A node that could turn another last bit, in the result of one of the rewritten nodes, into other
// outputs. `profile` is of a plan of the model, and gives the tensors' types.
std::optional<NodeId> find_amplifier(const Model& model, const Profile& profile,
                                     absl::FunctionRef<bool(const Node&)> is_rewritten);
std::optional<NodeId> find_amplifier(const Model& model, const Profile& profile);  // With all.

}  // namespace memplan::split
