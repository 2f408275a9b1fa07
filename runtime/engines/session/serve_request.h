#pragma once

#include "runtime/engines/session/graph_cache.h"
#include "runtime/engines/session/signature.h"

namespace memplan::session {

// What a session serves its requests with.
struct Server {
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

// Some rows or tokens of a larger request, whose outputs are written into those of the whole.
struct RowSlice {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t all_rows = 0;
  std::size_t axis = 0;  // Any before it has a size of 1.
  Buffers outputs = {};  // Of the whole. The first slice allocates them.

  // Where the slice's part of an output, which has that shape, lies in the whole.
  absl::StatusOr<DeviceTensor> place(
      TensorId id, DatumType dtype, ShapeView shape,
      absl::FunctionRef<absl::StatusOr<DeviceTensor>(DatumType, ShapeView)> allocate);
};

// From the lease to the outputs. Adds what it did to `counts`. On CUDA, the caller has the
// session's stream to itself.
absl::StatusOr<std::vector<SessionValue>> serve_request(const Server& server,
                                                        const Request& request,
                                                        const RunOptions& options,
                                                        SessionStats& counts,
                                                        RowSlice* slice = nullptr);

}  // namespace memplan::session
