#pragma once

#include <functional>

#include "planner/model/model.h"

namespace memplan::verify {

using StageVisitor = std::function<absl::Status(const Stage&, Model)>;

// Checks that a profile's instructions compute the model, and that none reads a value that is not
// there. `visit` gets each stage with its model, for the plan within it.
absl::Status check_stages(const Model& model, const Profile& profile, const StageVisitor& visit);

}  // namespace memplan::verify
