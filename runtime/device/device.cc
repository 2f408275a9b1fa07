#include <memplan/device.h>

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <memplan/device_tensor.h>

#include "runtime/access.h"
#include "runtime/device/backend.h"
#include "runtime/device/owned_storage.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"

namespace memplan {

absl::StatusOr<Device> Device::named(absl::string_view name) {
  if (name == "cpu") return host();
  if (name == "cuda") return cuda();
  absl::string_view number = name;
  int ordinal = 0;
  if (absl::ConsumePrefix(&number, "cuda:") && absl::SimpleAtoi(number, &ordinal))
    return cuda(ordinal);
  return invalid("the device ", quote(name), R"( is not "cpu", "cuda" or "cuda:N")");
}

bool Device::is_cuda() const { return backend_->is_cuda(); }
int Device::ordinal() const { return backend_->ordinal(); }
std::string Device::name() const { return is_cuda() ? absl::StrCat("cuda:", ordinal()) : "host"; }

absl::StatusOr<bool> Device::owns(const void* address) const {
  MEMPLAN_ASSIGN_OR_RETURN(const internal::MemoryKind kind, backend_->kind_of(address));
  return kind == internal::MemoryKind::kDevice;
}

absl::StatusOr<DeviceTensor> DeviceTensor::allocate(const Device& device, Bytes bytes) {
  using namespace internal;
  if (bytes < 0 || bytes > kMaxBytes) return invalid("cannot allocate ", bytes, " bytes");
  return without_exceptions([&]() -> absl::StatusOr<DeviceTensor> {
    Backend* backend = Access::backend(device);
    MEMPLAN_ASSIGN_OR_RETURN(std::unique_ptr<Allocation> memory,
                             Allocation::create({.backend = backend, .wants_huge_pages = true},
                                                bytes, Allocation::OnShortage::kFail));
    void* data = memory->data();
    return DeviceTensor(StorageRef(new OwnedStorage(backend, std::move(memory))), data,
                        DatumType::kUint8, {bytes}, bytes);
  });
}

absl::StatusOr<DeviceTensor> DeviceTensor::view(Bytes offset, DatumType dtype,
                                                ShapeView shape) const {
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes size, tensor_bytes(dtype, shape));
  if (!*this || offset < 0 || offset > bytes() - size)
    return absl::OutOfRangeError(
        absl::StrCat(size, " bytes at offset ", offset, " are not within a tensor of ", bytes()));
  return without_exceptions([&]() -> absl::StatusOr<DeviceTensor> {
    return DeviceTensor(storage_, data_as<std::byte>() + offset, dtype, shape, size);
  });
}

absl::StatusOr<internal::Backend*> internal::backend_for(const std::optional<Device>& device) {
  MEMPLAN_ASSIGN_OR_RETURN(const Device chosen, device ? *device : Device::cuda());
  return Access::backend(chosen);
}

}  // namespace memplan
