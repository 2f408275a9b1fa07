#pragma once

#include "tools/export/compile/source_model.h"
#include "tools/export/compile/stock_runs.h"
#include "tools/export/compile/write_folder.h"

namespace memplan::compiling {

struct MeasuredScratch {
  std::string engine_json;  // Gives nodes workspaces. It is empty if none needs one.
  // What the run took of the pool besides those, and besides its outputs.
  Bytes unplanned_bytes = 0;
};

// Runs the graph, to see what its kernels take at `top` and near it. Finds nothing if the graph
// does not run on made-up inputs.
absl::StatusOr<MeasuredScratch> measure_scratch(const FusedGraph& graph,
                                                const SourceModel& source_model,
                                                const DimPoint& top, const StockOptions& stock);

}  // namespace memplan::compiling
