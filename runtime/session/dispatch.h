#pragma once

#include <variant>

#include <absl/functional/function_ref.h>

#include "runtime/execute/caller.h"
#include "runtime/execute/loaded_model.h"
#include "schema/compiled/manifest.h"

namespace memplan::session {

// What requests are fitted to.
struct Room {
  Bytes arena_bytes = INT64_MAX;  // For one lane, and without the window.
  std::optional<OpenRanges> open_ranges = std::nullopt;
  int lanes = 1;  // How many threads may each run rows of their own.
  Bytes bytes_of_all_lanes = 0;
  // A part that needs less spends its time on the weights, which threads had better divide.
  Bytes least_lane_bytes = 0;
};

// Makes `part`, which is a copy of `whole`, borrow only some rows of these inputs.
void take_rows(absl::Span<const NamedValue> whole, const std::vector<std::string>& row_inputs,
               std::int64_t first_row, std::int64_t rows, std::vector<NamedValue>& part);

// A session's graphs, and how a request is fitted to its arena. A session that was not compiled
// has one graph, no rows and no limit.
struct Dispatch {
  std::vector<LoadedModel> variants;
  Rows rows = {};
  Room room = {};
  Prompt prompt = {};

  struct Whole {
    const LoadedModel* model = nullptr;
    Request request;
  };
  struct ByRows {
    const LoadedModel* model = nullptr;
    std::int64_t rows = 0;
    std::int64_t at_once = 0;
    int lanes = 1;
  };
  struct PromptInPieces {
    Request whole;
  };
  using Choice = std::variant<Whole, ByRows, PromptInPieces>;
  // An error if no graph takes the request.
  absl::StatusOr<Choice> choose(absl::Span<const NamedValue> inputs, const RunOptions& options,
                                const Room& within) const;
  const LoadedModel& model_of(const Choice& choice) const;

  // Runs a checked request, or with `slice` some rows of one. Lanes call it side by side.
  using Serve = absl::FunctionRef<absl::StatusOr<std::vector<SessionValue>>(
      const LoadedModel&, const Request&, const RowSlice* slice)>;
  absl::StatusOr<std::vector<SessionValue>> run(const Choice& choice,
                                                absl::Span<const NamedValue> inputs,
                                                const RunOptions& options, Serve serve) const;
};

}  // namespace memplan::session
