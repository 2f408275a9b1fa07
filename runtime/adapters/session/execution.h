#pragma once

#include <optional>

#include <memplan/device_memory_pool.h>
#include <memplan/state.h>

#include "runtime/adapters/session/kernel_memory.h"
#include "runtime/adapters/session/program.h"

namespace memplan::session {

// Watches an execution step by step. It may read any value, and write dead bytes.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  virtual absl::Status before(const Step& step) = 0;
  // For an output whose exact shape the plan does not have.
  virtual std::optional<ShapeView> foresee_shape(TensorId tensor) const = 0;
  // Once the outputs have their places, and before anything is written there.
  virtual absl::Status on_placed(const Step& step) = 0;
  virtual absl::Status after(const Step& step) = 0;
};

// One run of a program out of an arena.
class Execution {
 public:
  // `arena` is the memory of `pool`, which is laid out by profile number `profile`. Without a
  // resolved `plan`, each kernel allocates its outputs, and they are copied to their places.
  Execution(const Program& program, std::size_t profile, const DeviceMemoryPool& pool,
            ByteRange arena, const ResolvedPlan* plan);

  absl::Status feed(TensorId input, Value value);
  // Feeds the state's inputs, and has its outputs written there instead of to the pool.
  absl::Status use_state(const StateRun& state);

  // If `block` is not empty it is the arena, which no other run will use while a result is held.
  void hand_out_views_of(DeviceTensor block) { own_arena_ = std::move(block); }

  absl::Status run(Observer* observer = nullptr);

  const Value& value(TensorId id) const {
    return steps_.is_constant[id] ? program_.constants[id] : values_[id];
  }
  // The value in memory of the pool, which it may have had to be copied to.
  absl::StatusOr<DeviceTensor> result(TensorId output);

  std::int64_t kernel_calls() const { return kernel_calls_; }
  const KernelMemory& memory() const { return memory_; }

 private:
  absl::Status run_step(const Step& step);
  std::optional<ShapeView> exact_shape(TensorId tensor) const;
  absl::Status place(NodeId node, int output, ShapeView shape);
  absl::Status place_view(TensorId view, ShapeView shape);
  absl::Status copy_pieces(const NodeInfo& concat, const NodeSlot& slot);
  bool write_shape_arithmetic(const NodeInfo& node);
  absl::Status call_kernel(const Step& step);
  absl::Status settle(NodeId node, int output, Value made);
  void retire(TensorId tensor);
  bool in_arena(TensorId id) const { return profile_.tensors[id].placement == Placement::kArena; }

  const Program& program_;
  const Program::ForProfile& steps_;
  const DeviceMemoryPool& pool_;
  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  const ResolvedPlan* plan_;
  internal::CachingAllocator& fallback_;
  Observer* observer_ = nullptr;
  KernelMemory memory_;
  Values values_;
  DeviceTensor own_arena_;
  absl::flat_hash_map<TensorId, DeviceTensor> results_;
  std::int64_t kernel_calls_ = 0;
};

}  // namespace memplan::session
