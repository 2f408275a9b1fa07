#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <memplan/datum_type.h>
#include <memplan/device.h>
#include <memplan/internal/storage.h>

namespace memplan {

// A payload in a layout of the engine's own, such as block-quantized weights.
class OpaqueFact {
 public:
  explicit OpaqueFact(Bytes byte_size) : byte_size_(byte_size) {}
  Bytes byte_size() const { return byte_size_; }

 private:
  Bytes byte_size_;
};

// A dense row-major tensor in device memory. Copies share the memory and keep it alive, whatever
// becomes of the pool; they may be used and dropped on any thread.
class DeviceTensor {
 public:
  DeviceTensor() = default;
  // Uninitialized uint8 in a device allocation of its own, outside any pool or budget: for weights.
  static absl::StatusOr<DeviceTensor> allocate(const Device& device, Bytes bytes);
  // The same view of memory that stays the caller's, and must outlive the tensor and its work.
  static DeviceTensor borrow(const Device& device, void* data, Bytes bytes);

  explicit operator bool() const { return storage_.get() != nullptr; }
  void* data() const { return *this ? data_ : nullptr; }
  template <typename T>
  T* data_as() const {
    return static_cast<T*>(data());
  }
  DatumType dtype() const { return dtype_; }  // kUndefined for an opaque payload.
  ShapeView shape() const { return shape_; }
  Bytes bytes() const { return *this ? bytes_ : 0; }
  std::optional<Device> device() const {
    return *this ? std::optional(storage_.get()->device()) : std::nullopt;
  }

  // Some of its bytes as another tensor, which shares the memory.
  absl::StatusOr<DeviceTensor> view(Bytes offset, DatumType dtype, ShapeView shape) const;

  // The same tensor. Once that and its copies are gone, it lets go of this one, and calls `notify`.
  DeviceTensor watched(std::function<void()> notify) const;

  // Keeps the memory from being freed or given to another owner until the work now queued on
  // `stream` has run. While the stream is capturing: until the graph and its instances are
  // destroyed.
  absl::Status hold_until_done(Stream stream) const {
    return *this ? storage_.get()->hold_until_done(stream)
                 : absl::FailedPreconditionError("the tensor is empty");
  }

  // That which a pool's tensor was taken on, and by default is given back on.
  std::optional<Stream> pool_stream() const {
    return *this ? storage_.get()->pool_stream() : std::nullopt;
  }

  // For the layers that make tensors.
  DeviceTensor(internal::StorageRef storage, void* data, DatumType dtype, ShapeView shape,
               Bytes bytes)
      : storage_(std::move(storage)),
        data_(data),
        bytes_(bytes),
        dtype_(dtype),
        shape_(shape.begin(), shape.end()) {}
  internal::StorageRef& storage() { return storage_; }
  const internal::StorageRef& storage() const { return storage_; }

 private:
  internal::StorageRef storage_;
  void* data_ = nullptr;
  Bytes bytes_ = 0;
  DatumType dtype_ = DatumType::kUndefined;
  absl::InlinedVector<std::int64_t, 8> shape_;
};

}  // namespace memplan
