#pragma once

#include "runtime/session/dispatch.h"

namespace memplan::session {

// Whether the request is a long prompt of the kind that was proved to run in pieces.
bool can_run_in_pieces(const Dispatch& dispatch, const Request& whole, const RunOptions& options);

// If a piece fails, the state is left as it was before the first.
absl::StatusOr<std::vector<SessionValue>> run_in_pieces(const Dispatch& dispatch,
                                                        const Request& whole,
                                                        absl::Span<const NamedValue> inputs,
                                                        const RunOptions& options,
                                                        Dispatch::Serve serve);

}  // namespace memplan::session
