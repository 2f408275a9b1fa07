#pragma once

#include <mutex>

#include <absl/functional/function_ref.h>

#include "runtime/execute/run_tensors.h"
#include "runtime/execute/signature.h"

namespace memplan::session {

// The outputs of a request that runs in parts. The first part to need one allocates it.
struct WholeOutputs {
  std::vector<SessionValue> in_order(absl::Span<const TensorId> ids) const;

  std::mutex mutex;
  Buffers tensors;
};

// Some rows or tokens of a larger request, whose outputs are written into those of the whole.
struct RowSlice {
  WholeOutputs& whole;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t all_rows = 0;
  std::size_t axis = 0;  // Any before it has a size of 1.
};

// What a request has beside its values and options.
struct RequestContext {
  const RowSlice* slice = nullptr;              // Null for a whole request.
  const WeightWatch* weights = nullptr;         // Null if another watches them.
  std::vector<Bytes>* scratch_peaks = nullptr;  // As in Execution::Options.
};

// The caller's side of one request: its stream, and where its outputs go.
class Caller {
 public:
  using Outputs = absl::StatusOr<std::vector<SessionValue>>;

  // `stream` is the session's.
  Caller(const ArenaSet& arenas, const DeviceStream& stream, const Request& request,
         const RunOptions& options, RequestContext context);

  bool wants_gpu_outputs() const { return wants_gpu_outputs_; }
  bool wants_outputs_where_they_are_made() const {
    return !stream_.device().is_cuda() || wants_gpu_outputs_;
  }
  bool is_slice() const { return slice_ != nullptr; }

  // Runs it after the work on the caller's stream, and before any that is queued there later.
  Outputs in_turn(absl::FunctionRef<Outputs()> run) const;
  // The last thing that `run` may fail in, so it comes before a state is committed. Without a
  // stream of the caller's, this waits for the run. It fails if the weights may have changed.
  absl::Status confirm() const;

  // For a slice, this is its part of the whole's output.
  absl::StatusOr<DeviceTensor> allocate_output(TensorId id, DatumType dtype, ShapeView shape) const;
  // The axis on which the output has more tokens than are wanted, if it does.
  std::optional<std::size_t> axis_to_shorten(TensorId id, ShapeView shape) const;
  // Copies only the tokens that are wanted.
  absl::StatusOr<DeviceTensor> copy_last_tokens(TensorId id, const TensorView& made,
                                                std::size_t axis) const;
  // Into `to`, which is an output.
  absl::Status copy(std::byte* to, const std::byte* from, Bytes bytes, bool is_from_gpu) const;

 private:
  Stream own_stream() const { return options_.stream.value_or(nullptr); }
  absl::StatusOr<DeviceTensor> allocate(TensorId id, DatumType dtype, ShapeView shape) const;

  const ArenaSet& arenas_;
  const DeviceStream& stream_;
  const Request& request_;
  const RunOptions& options_;
  const RowSlice* slice_;
  const WeightWatch* weights_;
  const bool has_gpu_input_;
  const bool wants_gpu_outputs_;
};

}  // namespace memplan::session
