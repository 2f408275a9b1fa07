#pragma once

#include "tools/export/compile/original.h"
#include "tools/export/compile/stock_runs.h"

namespace memplan::compiling {

// What serving some requests from a compiled folder has shown.
struct TrialRuns {
  absl::Status difference;         // Not OK if an output is not the original's.
  absl::Status prompt_difference;  // Likewise, for a prompt that ran in pieces.
  std::string comparison;          // Otherwise, how close they were.
  std::vector<std::string> warnings;
  bool amplifies_rounding =
      false;                // They differ, but so do ONNX Runtime's own with other settings.
  Bytes output_bytes = 0;   // The most of any request, without those of a state.
  Bytes scratch_bytes = 0;  // What the pool held besides the outputs.
};

// The requests of `data_folder`, or else made-up ones from the smallest size to the largest. They
// have one row more than `rows_at_once`, so that the rows are seen to be put together.
absl::StatusOr<std::vector<Sample>> samples_for(const Original& original,
                                                const std::string& data_folder,
                                                std::int64_t rows_at_once);

absl::StatusOr<TrialRuns> run_trials(const Session& compiled, const Original& original,
                                     const std::vector<Sample>& samples, const Stock& stock,
                                     const Progress& report);

}  // namespace memplan::compiling
