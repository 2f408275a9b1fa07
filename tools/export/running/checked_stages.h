#pragma once

#include <memplan/export.h>
#include <memplan/session.h>

#include "planner/model/model.h"
#include "tools/export/running/compare.h"

namespace memplan::running {

// Runs a plan's stages as a Session does, and holds their outputs against those of the whole model.
// Returns what it found, as a clause of a sentence.
absl::StatusOr<std::string> check_stages(const Model& model, const DeviceResolvedMemSchema& schema,
                                         const RunKernels& kernels, const Values& inputs,
                                         const Values& expected);

}  // namespace memplan::running
