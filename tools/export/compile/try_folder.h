#pragma once

#include "tools/export/compile/choose_graphs.h"
#include "tools/export/compile/staging_folder.h"
#include "tools/export/compile/trial_runs.h"

namespace memplan::compiling {

// What stays the same throughout one compilation.
struct CompileJob {
  const CompileOptions& options;
  const StockOptions& stock;
  const StagingFolder& staging;
  const Progress& report;
};

struct TriedFolder {
  CompiledModel compiled;  // With the bill that the runs have completed.
  TrialRuns trials;
  Bytes unmeasured_bytes = 0;  // As in its FolderPlan, and that of the other lanes.

  // What the runs have shown, for the next folder to start from.
  MemoryBill measured_bill() const {
    const MemoryBill& own = compiled.bill;
    return {own.weight_bytes, own.arena_bytes, own.scratch_bytes - unmeasured_bytes,
            own.output_bytes, own.state_bytes};
  }
};

// Writes the folder, not yet in its place, and has it serve some requests beside the original.
absl::StatusOr<TriedFolder> write_and_try(const FolderPlan& plan, const MemoryBill& bill,
                                          const SourceModel& source_model, const CompileJob& job);

}  // namespace memplan::compiling
