#pragma once

#include <memplan/arena_set.h>
#include <memplan/state.h>
#include <memplan/typed_pools.h>

namespace memplan::internal {

// The runtime's own way into the private parts of its public types.
struct Access {
  static Device device(Backend* backend) { return Device(backend); }
  static Backend* backend(const Device& device) { return device.backend_; }
  static std::shared_ptr<Budget> budget(const std::optional<MemoryBudget>& budget) {
    return budget ? budget->budget_ : nullptr;
  }
  static ResolvedPlan resolved_plan(std::shared_ptr<const Resolution> resolution) {
    return ResolvedPlan(std::move(resolution));
  }
  static const auto& plan(const DeviceMemoryPool& pool) { return pool.plan_; }
  static const auto& resolution(const DeviceMemoryPool& pool) { return pool.resolution_; }
  static DeviceTensor view_in(const DeviceTensor& block, void* data, DatumType dtype,
                              ShapeView shape) {
    return {block.storage_, data, dtype, shape, tensor_bytes_or_negative(dtype, shape)};
  }
  static bool is_checked(const DeviceMemoryPool& pool) { return pool.checker_ != nullptr; }
  static const ArenaSetState& contents(const ArenaSet& set) { return *set.state_; }
  static TensorSource byte_source(const GpuMemoryPool& pool) {
    return {DatumType::kUint8, pool.allocator_};
  }
  static TensorSource source_for(GlobalMemoryOptimizer& optimizer, DatumType dtype) {
    return optimizer.source_for(dtype);
  }
  static StorageRef& storage(DeviceTensor& tensor) { return tensor.storage_; }
  static DeviceTensor tensor(StorageRef storage, void* data, DatumType dtype, ShapeView shape,
                             Bytes bytes) {
    return {std::move(storage), data, dtype, shape, bytes};
  }
};

}  // namespace memplan::internal
