#pragma once

#include <absl/functional/function_ref.h>

#include "runtime/execute/caller.h"
#include "runtime/execute/loaded_model.h"
#include "schema/compiled/manifest.h"

namespace memplan::session {

// A session's graphs, and how a request is fitted to its arena. A session that was not compiled
// has one graph, no rows and no limit.
struct Dispatch {
  std::vector<LoadedModel> variants;
  Rows rows = {};
  Bytes arena_bytes = INT64_MAX;
  // As in Manifest. If it is set, every request that is refused before it runs is OutOfRange, so
  // that the caller can tell when to compile for other sizes.
  Bytes most_row_bytes = 0;
  Prompt prompt = {};

  // Runs a checked request, or with `slice` some rows of one.
  using Serve = absl::FunctionRef<absl::StatusOr<std::vector<SessionValue>>(
      const LoadedModel&, const Request&, RowSlice* slice)>;
  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                const RunOptions& options, Serve serve) const;
};

}  // namespace memplan::session
