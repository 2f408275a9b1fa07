#pragma once

#include <mutex>
#include <vector>

#include <memplan/state.h>

#include "runtime/state/planned_state.h"

namespace memplan::internal {

// Which slot holds which tensor of a State, from run to run. Thread-safe. state_slots.cc has the
// runs, state_rollback.cc what undoes one, and state_edits.cc what is done between them.
class StateSlots {
 public:
  static absl::StatusOr<std::shared_ptr<StateSlots>> create(
      std::shared_ptr<const PlannedState> plan, Allocation::Source source);

  // What the next run's inputs must be, with kUnknownDim for what that run may choose.
  absl::StatusOr<State::InputShapes> next_shapes(const DeviceResolvedMemSchema& schema) const;
  absl::StatusOr<std::vector<DimSize>> dims() const;
  const PlannedState& plan() const { return *plan_; }
  Bytes held_bytes() const;
  Device device() const { return device_; }

  absl::Status begin(const ResolvedPlan& plan, Stream stream, absl::Span<const CacheUse> uses);
  absl::StatusOr<DeviceTensor> tensor_of_run(TensorId tensor) const;
  absl::Status back_up(absl::FunctionRef<absl::StatusOr<DeviceTensor>(Bytes)> allocate);
  absl::Status mark_written(TensorId output);
  absl::Status set_length(TensorId output, std::int64_t tokens);
  absl::Status copy_in(absl::Span<const NamedTensor> outputs);
  absl::Status end(bool has_succeeded);

  absl::StatusOr<DeviceTensor> contents(absl::string_view input);
  absl::StatusOr<std::vector<StateArray>> arrays();
  absl::Status load(absl::Span<const NamedTensor> arrays);
  absl::StatusOr<std::shared_ptr<StateSlots>> copy();
  absl::Status reorder(absl::Span<const std::int64_t> rows, std::optional<int> axis);
  absl::Status truncate(std::int64_t tokens);
  absl::Status reset();

 private:
  enum class Phase : std::uint8_t { kEmpty, kFilled, kRunning, kBroken };

  struct Held {
    std::size_t slot = 0;
    StateShape shape;
    std::int64_t capacity = 0;  // The tokens that each row has room for.
    std::int64_t reached = 0;   // A full-length cache has only zeros from there on.
  };
  using Spares = std::vector<std::vector<std::size_t>>;  // Slots, by group.
  // Bytes of an input that a run may overwrite.
  struct Patch {
    std::byte* data = nullptr;
    StridedRows rows;
    bool is_sparse = false;  // It may be mostly zeros that have never been written.
  };
  // Where a run has each pair.
  struct Run {
    std::vector<CacheUse> uses;
    std::vector<Held> inputs;
    std::vector<Held> outputs;
    std::vector<bool> lacks_length;
    Spares spares;
    std::size_t slots = 0;
    Stream stream = nullptr;
    bool is_first = false;
    bool awaits_copies = false;

    std::vector<std::int64_t> reached_before;
    std::vector<std::size_t> written;  // The extended pairs that have been marked, in that order.
    DeviceTensor backup;               // Of the patches that were not zeros, side by side.
    bool is_untouched = false;
  };
  struct Patches {
    std::vector<Patch> held;
    std::vector<Patch> zeros;
  };
  // Writes one pair into its slot of another state.
  using Fill = absl::FunctionRef<absl::Status(std::size_t pair, const Held& held,
                                              const StateMemory& memory, Stream stream)>;

  StateSlots(std::shared_ptr<const PlannedState> plan, Allocation::Source source);
  const std::vector<PlannedPair>& pairs() const { return plan_->pairs; }
  StridedRows rows_of(std::size_t pair, const Held& held) const {
    return pairs()[pair].rows_of(held.shape, held.capacity);
  }
  Bytes bytes_of(std::size_t pair, const Held& held) const;
  absl::Status clear();
  absl::Status check_ready() const;
  absl::Status check_room() const;
  absl::Status check_fit(const ResolvedPlan& plan, std::size_t index, bool is_copied) const;
  std::int64_t capacity_for(std::size_t index, std::int64_t tokens) const;
  absl::StatusOr<std::vector<CacheUse>> uses_by_pair(const ResolvedPlan& plan,
                                                     absl::Span<const CacheUse> uses) const;
  void add_to_run(const ResolvedPlan& plan, std::size_t index, Run& run) const;
  void assign_outputs(const Profile& profile, Run& run) const;
  std::vector<Bytes> slots_for(const Run& run) const;
  absl::Status write_first_contents(const Run& run) const;
  // Moves what is held into these shapes and capacities, which it then takes.
  absl::Status rearrange(const std::vector<Bytes>& slot_bytes, const std::vector<Held>& next,
                         Stream stream);
  absl::Status compact(std::vector<Held> next, Stream stream);

  std::vector<bool> find_output_slots() const;
  void add_patches_in_place(std::size_t index, Patches& patches) const;
  Patches find_patches() const;
  absl::Status roll_back() const;

  // Runs `work` once the last run's work has ended, and waits for what it queues.
  absl::Status edit(absl::FunctionRef<absl::Status(Stream)> work);
  absl::StatusOr<std::shared_ptr<StateSlots>> filled_with(std::vector<Held> held, Fill fill,
                                                          Stream stream) const;
  absl::Status copy_rows(std::size_t pair, StridedRows rows,
                         absl::FunctionRef<std::int64_t(std::int64_t)> source_of,
                         const StateMemory& memory, const Held& target, Stream stream) const;
  void take_over(StateSlots& other);
  absl::Status check_shapes(const std::vector<Held>& held) const;

  const std::shared_ptr<const PlannedState> plan_;
  const Device device_;
  // On CUDA a state that does not grow keeps its addresses, for the sake of captured graphs.
  const bool has_fixed_slots_;

  mutable std::mutex mutex_;
  Phase phase_ = Phase::kEmpty;
  StateMemory memory_;
  std::vector<Held> held_;
  Spares spares_;
  Run run_;
  std::shared_ptr<Fence> last_run_;
};

}  // namespace memplan::internal
