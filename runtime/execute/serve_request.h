#pragma once

#include "runtime/execute/caller.h"
#include "runtime/execute/graph_cache.h"

namespace memplan::session {

// What a session serves its requests with.
struct RunResources {
  const Program& program;
  const ArenaSet& arenas;
  GraphCache* graphs = nullptr;  // Null unless it replays CUDA graphs.
  // Whether ONNX Runtime must wait for the GPU, also if the caller would not.
  bool must_synchronize = false;
  std::vector<Bytes>* scratch_peaks = nullptr;    // As in Execution::Options.
  std::optional<ByteRange> arena = std::nullopt;  // To run in, in place of a lease.
};

// The CUDA provider frees the pinned buffers of its kernels only in a run that waits for the GPU.
inline constexpr std::int64_t kMostRunsWithoutWaiting = 32;

// From the lease to the outputs. Adds what it did to `counts`. On CUDA, the caller has the
// session's stream to itself.
absl::StatusOr<std::vector<SessionValue>> serve_request(const RunResources& resources,
                                                        const Request& request,
                                                        const RunOptions& options,
                                                        SessionStats& counts,
                                                        RequestContext context = {});

}  // namespace memplan::session
