#pragma once

#include <string>
#include <vector>

#include "planner/find_split.h"
#include "tools/export/compile/source_model.h"
#include "tools/export/compile/stock_runs.h"

namespace memplan::compiling {

// What serving some requests from a compiled folder has shown.
struct TrialRuns {
  absl::Status difference;         // Not OK if an output is not the original's.
  absl::Status prompt_difference;  // Likewise, for a prompt that ran in pieces.
  std::string why_not_compared;    // Empty if the runs would have shown a fault.
  bool turns_on_rounding = false;  // That is why, and stock's own optimizations show it on the CPU.
  std::string comparison;          // How close they were.
  Bytes output_bytes = 0;          // The most of any request, without those of a state.
  Bytes scratch_bytes = 0;         // What the pool held besides the outputs.
};

absl::StatusOr<TrialRuns> run_trials(const std::string& folder, const SourceModel& source_model,
                                     const std::vector<Sample>& samples, const StockOptions& stock,
                                     const Progress& report);

// Only the data decides whether a request takes a stage's pieces, so they are compared by
// themselves, with its data dim at that size. An error also if that shows nothing.
absl::Status compare_stage(const FoundSplit& stage, DimSize size, const StockOptions& stock);

}  // namespace memplan::compiling
