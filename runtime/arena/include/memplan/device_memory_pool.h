#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>
#include <absl/types/span.h>

#include <memplan/device_tensor.h>
#include <memplan/resolve.h>
#include <memplan/schema.h>

namespace memplan {

struct ArenaOptions {
  std::optional<Device> device;  // By default the current CUDA device.
  FeatureSet features;           // What the engine supports. A plan that needs more is refused.
  std::optional<std::uint64_t> expected_fingerprint;
  std::optional<MemoryBudget> budget;
  // The caller's memory on `device`, used instead of an allocation. It must be aligned as the plan
  // is, and outlive the pool and its tensors.
  std::optional<absl::Span<std::byte>> adopt;
  bool checked = false;  // For engine authors; see begin_step(). Slow.
};

struct ArenaStats {
  Bytes arena_bytes = 0;
  std::int64_t fallback_allocations = 0;  // Dynamic tensors served so far.
  Bytes fallback_peak_bytes = 0;
};

namespace internal {

class LoadedPlan;
class StepChecker;
struct LoadedProfile;

struct FastSlot {
  Bytes offset = 0;
  Bytes capacity = -1;  // Negative where a request needs more than a size check.
  DatumType dtype = DatumType::kUndefined;
};

}  // namespace internal

// One arena, laid out by a plan. Immutable, and copies share the arena. Looking up an arena tensor
// is safe from any thread, makes no CUDA call, takes no lock, and allocates nothing up to rank 8.
// An arena serves one run at a time; ArenaSet gives each request in flight its own.
class DeviceMemoryPool {
 public:
  // Makes one device allocation, large enough for every profile; none for an empty arena.
  static absl::StatusOr<DeviceMemoryPool> from_schema(DeviceResolvedMemSchema schema,
                                                      const ArenaOptions& options = {});

  // The same arena under the smallest profile that contains `dims`. Needed before any lookup if
  // the plan has several.
  absl::StatusOr<DeviceMemoryPool> for_dims(absl::Span<const DimSize> dims) const;

  // A view of the node's output in the arena, or fallback memory on `stream` if it is dynamic.
  // A request larger than the slot, or for an external tensor or a constant that has no place in
  // the window, is an error.
  absl::StatusOr<DeviceTensor> tensor_for_node(NodeId node, DatumType dtype, ShapeView shape,
                                               Stream stream = nullptr) const;
  absl::StatusOr<DeviceTensor> tensor_for_node(NodeId node, int output, DatumType dtype,
                                               ShapeView shape, Stream stream = nullptr) const;
  // Also finds graph inputs, and the place in the window of a weight in Profile::streamed.
  absl::StatusOr<DeviceTensor> tensor_for_name(absl::string_view name, DatumType dtype,
                                               ShapeView shape, Stream stream = nullptr) const;
  absl::StatusOr<DeviceTensor> scalar_opaque_tensor_for_node(NodeId node, const OpaqueFact& fact,
                                                             int output = 0,
                                                             Stream stream = nullptr) const;
  // The scratch bytes that the engine file declared, as uint8; empty if none.
  absl::StatusOr<DeviceTensor> workspace_for_node(NodeId node) const;

  // The borrowed form for hot loops: valid while the arena is, and only for arena tensors.
  absl::StatusOr<void*> address_for_node(NodeId node, DatumType dtype, ShapeView shape) const {
    const Bytes bytes = internal::tensor_bytes_or_negative(dtype, shape);
    if (const internal::FastSlot* slot = fast_slot(node, dtype, bytes)) [[likely]]
      return base_ + slot->offset;
    return address_for_node(node, 0, dtype, shape);
  }
  absl::StatusOr<void*> address_for_node(NodeId node, int output, DatumType dtype,
                                         ShapeView shape) const;

  absl::Span<const NodeId> order() const { return ranged_profile().order; }
  // Whether to run the node, and which Concat inputs need no copy.
  absl::StatusOr<const NodeSlot*> slot_for_node(NodeId node) const;
  // The output's placement, and whether it is a view or written in place.
  absl::StatusOr<const TensorSlot*> slot_for_output(NodeId node, int output = 0) const;

  const DeviceResolvedMemSchema& schema() const;
  const Profile& profile() const;  // The first, until for_dims() has chosen among several.
  // Exact shapes and values, if the pool comes from a lease by size.
  std::optional<ResolvedPlan> resolved() const;
  Resolver resolver() const;  // Of the pool's own copy of the plan.
  Device device() const;
  ArenaStats stats() const;

  // As for DeviceTensor: call it before dropping an arena that queued work or a graph still uses.
  absl::Status hold_until_done(Stream stream) const;

  // In checked mode, call these before each node and after the last. They report a step out of
  // order and a write past the end of a tensor of the step before, and lookups report a tensor
  // outside its lifetime. Otherwise they do nothing.
  absl::Status begin_step(NodeId node, Stream stream = nullptr) const {
    return checker_ ? check_step(node, stream) : absl::OkStatus();
  }
  absl::Status end_run(Stream stream = nullptr) const {
    return checker_ ? check_step(std::nullopt, stream) : absl::OkStatus();
  }

 private:
  friend class Lease;
  DeviceMemoryPool(std::shared_ptr<const internal::LoadedPlan> plan, internal::StorageRef storage,
                   std::byte* base, std::shared_ptr<internal::StepChecker> checker);

  const internal::FastSlot* fast_slot(NodeId node, DatumType dtype, Bytes bytes) const {
    if (static_cast<std::uint64_t>(node) >= fast_.size()) return nullptr;
    const internal::FastSlot& slot = fast_[node];
    return bytes >= 0 && bytes <= slot.capacity && dtype == slot.dtype ? &slot : nullptr;
  }
  void select(const internal::LoadedProfile& profile);
  void select(std::shared_ptr<const internal::Resolution> resolution);
  // For what no size changes; unlike profile(), it never costs a resolved copy.
  const Profile& ranged_profile() const;
  absl::Status check_node(NodeId node) const;
  absl::StatusOr<TensorId> output_of(NodeId node, int output) const;
  absl::StatusOr<void*> locate_in_window(TensorId tensor, Bytes bytes) const;
  absl::StatusOr<void*> locate(TensorId tensor, DatumType dtype, Bytes bytes) const;
  absl::StatusOr<DeviceTensor> dense_tensor(TensorId tensor, DatumType dtype, ShapeView shape,
                                            Stream stream) const;
  bool is_from_fallback(TensorId tensor) const;
  absl::Status check_step(std::optional<NodeId> node, Stream stream) const;

  absl::Span<const internal::FastSlot> fast_;  // Each node's first output.
  std::byte* base_;
  internal::StorageRef storage_;
  std::shared_ptr<const internal::LoadedPlan> plan_;
  const internal::LoadedProfile* profile_ = nullptr;
  std::shared_ptr<const internal::Resolution> resolution_;
  std::shared_ptr<internal::StepChecker> checker_;
};

}  // namespace memplan
