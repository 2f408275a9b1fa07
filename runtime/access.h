#pragma once

#include <memplan/device_tensor.h>
#include <memplan/resolve.h>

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
  static StorageRef& storage(DeviceTensor& tensor) { return tensor.storage_; }
  static DeviceTensor tensor(StorageRef storage, void* data, DatumType dtype, ShapeView shape,
                             Bytes bytes) {
    return {std::move(storage), data, dtype, shape, bytes};
  }
};

}  // namespace memplan::internal
