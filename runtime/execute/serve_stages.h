#pragma once

#include "runtime/execute/loaded_model.h"
#include "runtime/execute/serve_request.h"

namespace memplan::session {

// As serve_request(), for a model that has stages.
absl::StatusOr<std::vector<SessionValue>> serve_stages(
    const LoadedModel& model, const ArenaSet& arenas, const Request& request,
    const RunOptions& options, SessionStats& counts, RequestContext context);

}  // namespace memplan::session
