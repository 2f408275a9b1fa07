#include <memplan/device.h>

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <memplan/device_tensor.h>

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

absl::StatusOr<bool> Device::is_capturing(Stream stream) const {
  MEMPLAN_ASSIGN_OR_RETURN(const internal::StreamId id, backend_->identify(stream));
  return !id.has_value();
}

absl::Status Device::order_after(Stream later, Stream earlier) const {
  return backend_->order_after(later, earlier);
}

absl::Status Device::while_current(absl::FunctionRef<absl::Status()> work) const {
  return without_exceptions([&] { return backend_->while_current(work); });
}

absl::Status Device::synchronize() const {
  return without_exceptions([&] { return backend_->wait_for_device(); });
}

absl::StatusOr<DeviceTensor> DeviceTensor::allocate(const Device& device, Bytes bytes) {
  if (bytes < 0 || bytes > kMaxBytes) return invalid("cannot allocate ", bytes, " bytes");
  return without_exceptions([&] {
    return internal::allocate_owned({.backend = device.backend(), .wants_huge_pages = true}, bytes,
                                    internal::Allocation::OnShortage::kFail);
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
  return chosen.backend();
}

}  // namespace memplan
