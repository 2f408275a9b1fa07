#pragma once

#include <deque>
#include <functional>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include <memplan/arena_set.h>
#include <memplan/state.h>

#include "runtime/bind/program.h"
#include "runtime/execute/scratch_memory.h"

namespace memplan::session {

// Where one run has its planned tensors.
struct Layout {
  ByteRange arena;
  std::function<ResolvedTensor(TensorId)> locate;  // With the exact shape.
  const ResolvedPlan* plan = nullptr;              // For the contents of computed tensors.
};

inline constexpr Bytes kWidestLoad = 16;  // CUDA's kernels load such vectors from a tensor's start.

using Buffers = absl::flat_hash_map<TensorId, DeviceTensor>;

// The memory of every tensor that one run passes to ONNX Runtime. Feed the inputs, place what the
// caller has memory for, and then lay out the rest.
class RunTensors {
 public:
  // With `kept`, all that the GPU reads or writes outside the arena goes into those buffers, so
  // that the next run with them has the same addresses.
  RunTensors(const Program& program, std::size_t profile, const ArenaSet& arenas, Layout layout,
             Buffers* kept = nullptr);

  // `value` must outlive the run.
  absl::Status feed(TensorId input, const SessionValue& value, bool is_on_gpu);
  void place(TensorId id, const DeviceTensor& tensor);
  absl::Status use_state(const StateRun& state);  // It must outlive the run.
  absl::Status lay_out();

  // Not set for what has no address.
  const TensorView& view(TensorId id) const { return views_[id]; }
  // Strings, sequences, maps and replaced initializers.
  const absl::flat_hash_map<TensorId, Owned<OrtValue>>& other_inputs() const { return others_; }

  const StateRun* state() const { return state_; }
  // Its pairs whose outputs are unbound.
  const std::vector<StatePair>& state_to_copy() const { return state_to_copy_; }
  ResolvedTensor locate(TensorId id) const { return layout_.locate(id); }

  const Program& program() const { return program_; }
  const ProfileProgram& steps() const { return own_; }
  const ArenaSet& arenas() const { return arenas_; }
  // The window is the end of the layout's bytes, and the tensors and scratch have the rest.
  ByteRange arena() const { return layout_.arena.first(layout_.arena.size() - window().size()); }
  ByteRange window() const;
  // A graph input as it was given, which may be on the host though kernels read it on the GPU.
  const TensorView& as_given(TensorId input) const;

 private:
  const TensorSlot& slot(TensorId id) const { return own_.profile->tensors[id]; }
  absl::StatusOr<TensorView> memory_for(TensorId id, DatumType dtype, ShapeView shape);
  absl::Status move_to_device(TensorId id);
  absl::Status place_view_of_external(TensorId id, const ResolvedTensor& view);
  absl::Status compute(TensorId id, const ResolvedTensor& tensor);

  const Program& program_;
  const ProfileProgram& own_;
  const ArenaSet& arenas_;
  const Layout layout_;
  const bool is_cuda_;
  Buffers own_buffers_;
  Buffers& buffers_;
  std::vector<TensorView> views_;  // By TensorId.
  absl::flat_hash_map<TensorId, Owned<OrtValue>> others_;
  absl::flat_hash_map<TensorId, TensorView> moved_inputs_;
  std::deque<DeviceTensor> placed_;
  const StateRun* state_ = nullptr;
  std::vector<StatePair> state_to_copy_;
  std::vector<std::vector<std::int64_t>> computed_;
};

}  // namespace memplan::session
