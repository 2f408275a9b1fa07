#pragma once

#include <vector>

#include <memplan/resolve.h>

#include "runtime/bind/constants.h"

namespace memplan::session {

// Takes back what a plan guarantees of the tensors that ONNX Runtime's kernels may give another
// shape than ONNX does, and of all that is computed from them.
absl::Status withdraw_disputed(const ParsedModel& model, const Constants& constants,
                               const Profile& profile, std::vector<TensorGuarantee>& guarantees);

}  // namespace memplan::session
