#pragma once

#include "tools/export/compile/choose_graphs.h"

namespace memplan::compiling {

// That bill, with what the graph's plan streams.
MemoryBill with_streaming_of(const DeviceResolvedMemSchema& plan, MemoryBill bill);

// The bill for one row at a time, with all weights streamed that can be.
absl::StatusOr<MemoryBill> lowest_bill(const Candidate& graph, const CandidateMaker& maker,
                                       MemoryBill bill);

// A folder of that graph alone, which streams so many weights that the bill is within `memory`, or
// else all that it can. `streamed` gets the graph, and must outlive the result.
absl::StatusOr<FolderPlan> plan_streamed_folder(const Candidate& graph, const CandidateMaker& maker,
                                                const MemoryBill& bill,
                                                const CompileOptions& options,
                                                FusedGraph& streamed);

}  // namespace memplan::compiling
