#pragma once

#include <absl/functional/function_ref.h>

#include "runtime/ort/plain_session.h"

namespace memplan::session {

// Calls `run_part` for each number below `parts`, on this thread and on up to `lanes` - 1 of the
// session's. After a failure no part starts, and the earliest part's is returned.
absl::Status run_in_lanes(const PlainSession& session, int lanes, std::int64_t parts,
                          absl::FunctionRef<absl::Status(std::int64_t)> run_part);

}  // namespace memplan::session
