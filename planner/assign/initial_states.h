#pragma once

#include <vector>

#include "planner/model/model.h"
#include "schema/onnx/deciding_constants.h"

namespace memplan {

// The defaults of the state's inputs, but for those with which it starts anyway: zeros, and no
// tokens. Each default is added to `read`.
absl::StatusOr<std::vector<InitialState>> initial_states(const Model& model,
                                                         const std::vector<Profile>& profiles,
                                                         ConstantSet& read);

}  // namespace memplan
