#pragma once

#include <memory>
#include <mutex>

#include <memplan/device_tensor.h>

#include "runtime/device/allocation.h"
#include "schema/base/errors.h"

namespace memplan::internal {

// One allocation, which is freed when the last reference goes and the work held for has run.
class OwnedStorage final : public Storage {
 public:
  // `memory` is null if adopted.
  OwnedStorage(Backend* backend, std::unique_ptr<Allocation> memory)
      : backend_(backend), memory_(std::move(memory)) {}

  Device device() const override { return Device(backend_); }

  absl::Status hold_until_done(Stream stream) override {
    return without_exceptions([&] {
      const std::scoped_lock lock(mutex_);
      all_passed(fences_);
      add_fence(fences_, backend_->mark(stream, std::nullopt).fence);
      return absl::OkStatus();
    });
  }

 private:
  void on_last_release() noexcept override {
    Allocation::retire(std::move(memory_), std::move(fences_));
    delete this;
  }

  Backend* backend_;
  std::unique_ptr<Allocation> memory_;
  std::mutex mutex_;
  Fences fences_;
};

// Its first `bytes`, as uint8.
inline DeviceTensor owned_tensor(Backend* backend, std::unique_ptr<Allocation> memory,
                                 Bytes bytes) {
  void* data = memory->data();
  return {StorageRef(new OwnedStorage(backend, std::move(memory))),
          data,
          DatumType::kUint8,
          {bytes},
          bytes};
}

// Uninitialized uint8 in an allocation of its own.
inline absl::StatusOr<DeviceTensor> allocate_owned(const Allocation::Source& source, Bytes bytes,
                                                   Allocation::OnShortage on_shortage) {
  MEMPLAN_ASSIGN_OR_RETURN(std::unique_ptr<Allocation> memory,
                           Allocation::create(source, bytes, on_shortage));
  return owned_tensor(source.backend, std::move(memory), bytes);
}

}  // namespace memplan::internal
