#pragma once

#include "runtime/execute/loaded_model.h"
#include "runtime/execute/stage_run.h"

namespace memplan::session {

// As run_stage(), for a model whose plan has instructions that join several.
absl::StatusOr<std::vector<SessionValue>> run_stages(const LoadedModel& model,
                                                     const Request& request,
                                                     const RunOptions& options,
                                                     const Caller& caller,
                                                     const RunResources& resources);

}  // namespace memplan::session
