#pragma once

// Header-only, so that only those who include it need DLPack (1.1 or later).

#include <new>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <dlpack/dlpack.h>

#include <memplan/device_tensor.h>

namespace memplan {
namespace internal {

inline std::optional<DLDataTypeCode> dlpack_code(DatumType type) {
  using enum DatumType;
  switch (type) {
    case kInt2:
    case kInt4:
    case kInt8:
    case kInt16:
    case kInt32:
    case kInt64: return kDLInt;
    case kUint2:
    case kUint4:
    case kUint8:
    case kUint16:
    case kUint32:
    case kUint64: return kDLUInt;
    case kFloat16:
    case kFloat32:
    case kFloat64: return kDLFloat;
    case kComplex64:
    case kComplex128: return kDLComplex;
    case kBFloat16: return kDLBfloat;
    case kBool: return kDLBool;
    case kFloat8E4M3FN: return kDLFloat8_e4m3fn;
    case kFloat8E4M3FNUZ: return kDLFloat8_e4m3fnuz;
    case kFloat8E5M2: return kDLFloat8_e5m2;
    case kFloat8E5M2FNUZ: return kDLFloat8_e5m2fnuz;
    case kFloat8E8M0: return kDLFloat8_e8m0fnu;
    case kFloat6E2M3: return kDLFloat6_e2m3fn;
    case kFloat6E3M2: return kDLFloat6_e3m2fn;
    case kFloat4E2M1: return kDLFloat4_e2m1fn;
    default: return std::nullopt;
  }
}

struct DlpackExport {
  DeviceTensor tensor;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): to_dlpack fills it in.
  DLManagedTensorVersioned managed{};
};

}  // namespace internal

// Exports without a copy. The memory stays alive until the consumer calls the result's deleter.
inline absl::StatusOr<DLManagedTensorVersioned*> to_dlpack(const DeviceTensor& tensor) {
  const std::optional<DLDataTypeCode> code = internal::dlpack_code(tensor.dtype());
  const std::optional<Device> device = tensor.device();
  if (!device) return absl::FailedPreconditionError("the tensor is empty");
  if (!code)
    return absl::InvalidArgumentError(
        absl::StrCat("DLPack has no type for ", name_of(tensor.dtype())));
  const std::size_t rank = tensor.shape().size();
  internal::DlpackExport* owner = nullptr;
  try {
    // One spare entry, since even a scalar's pointers must not be null.
    owner = new internal::DlpackExport{tensor, std::vector<std::int64_t>(rank + 1),
                                       std::vector<std::int64_t>(rank + 1)};
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  }
  std::int64_t stride = 1;
  for (std::size_t axis = rank; axis-- > 0;) {
    owner->shape[axis] = tensor.shape()[axis];
    owner->strides[axis] = stride;
    if (tensor.bytes() > 0) stride *= tensor.shape()[axis];
  }
  owner->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = owner,
      .deleter =
          [](DLManagedTensorVersioned* self) {
            delete static_cast<internal::DlpackExport*>(self->manager_ctx);
          },
      .flags = 0,
      .dl_tensor = {.data = tensor.bytes() == 0 ? nullptr : tensor.data(),
                    .device = {device->is_cuda() ? kDLCUDA : kDLCPU, device->ordinal()},
                    .ndim = static_cast<std::int32_t>(rank),
                    .dtype = {static_cast<std::uint8_t>(*code),
                              static_cast<std::uint8_t>(bit_width(tensor.dtype())), 1},
                    .shape = owner->shape.data(),
                    .strides = owner->strides.data(),
                    .byte_offset = 0}};
  return &owner->managed;
}

}  // namespace memplan
