#pragma once

#include <mutex>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include <memplan/state.h>

#include "runtime/device/backend.h"
#include "schema/plan/state_layout.h"

namespace memplan::internal {

// Which slot holds which tensor of a State, from run to run. Thread-safe.
class StateSlots {
 public:
  using Shape = absl::InlinedVector<std::int64_t, 8>;

  // `memory` has the bytes of the schema's layout.
  StateSlots(const DeviceResolvedMemSchema& schema, StateLayout layout, DeviceTensor memory);

  // What the next run's inputs must be, with kUnknownDim for what that run may choose.
  absl::StatusOr<std::vector<std::pair<TensorId, Shape>>> next_shapes(
      const DeviceResolvedMemSchema& schema) const;
  absl::StatusOr<std::vector<DimSize>> dims() const;
  absl::StatusOr<DeviceTensor> contents(absl::string_view input) const;
  absl::Status reset();

  absl::Status begin(const ResolvedPlan& plan, Stream stream);
  absl::StatusOr<DeviceTensor> tensor_of_run(TensorId tensor) const;
  void end(bool has_succeeded);

  const DeviceTensor& memory() const { return memory_; }

 private:
  enum class Phase : std::uint8_t { kEmpty, kFilled, kRunning, kBroken };

  struct Held {
    Bytes offset = 0;
    Shape shape;
  };
  struct Pair {
    StatePair planned;
    std::string name;  // The input's.
    DatumType dtype = DatumType::kUndefined;
    Shape first_shape;
    std::string first_bytes;             // Empty for zeros.
    std::int64_t most_tokens = 0;        // That any profile takes as input.
    std::vector<std::string> dim_names;  // By axis; empty for one that is not a named dim.
    Held input;
    Held output;
  };

  static Pair describe(const DeviceResolvedMemSchema& schema, std::size_t index);
  void clear();
  absl::Status check_plan(const DeviceResolvedMemSchema& schema) const;
  absl::Status check_ready() const;
  absl::Status check_room() const;
  absl::Status check_fit(const ResolvedPlan& plan, std::size_t index) const;
  absl::Status assign_outputs(const Profile& profile);
  DeviceTensor view(const Pair& pair, const Held& held) const;

  const std::uint64_t fingerprint_;
  const std::optional<std::vector<DecidingConstant>> constants_;
  const StateLayout layout_;
  const DeviceTensor memory_;
  absl::flat_hash_map<TensorId, std::size_t> pair_of_;

  mutable std::mutex mutex_;
  Phase phase_ = Phase::kEmpty;
  std::vector<Pair> pairs_;
  std::vector<std::vector<Bytes>> spares_;  // Offsets, by group.
};

}  // namespace memplan::internal
