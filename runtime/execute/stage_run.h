#pragma once

#include "runtime/execute/caller.h"
#include "runtime/execute/graph_cache.h"
#include "runtime/execute/request_memory.h"

namespace memplan::session {

// What the stages of one request run with.
struct RunResources {
  const ArenaSet& arenas;
  RequestMemory& memory;
  SessionStats& counts;                         // They add what they do.
  std::int64_t& stages_on_stream;               // How many the session has queued on CUDA.
  GraphCache* graphs = nullptr;                 // Null unless it replays CUDA graphs.
  std::vector<Bytes>* scratch_peaks = nullptr;  // As in Execution::Options.
};

// Runs one graph, from its inputs to its outputs, and commits its state.
absl::StatusOr<std::vector<SessionValue>> run_stage(const Program& program, const Request& request,
                                                    const RunOptions& options, const Caller& caller,
                                                    const RunResources& resources);

}  // namespace memplan::session
