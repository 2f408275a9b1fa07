#pragma once

#include <absl/functional/function_ref.h>

#include <memplan/session_value.h>

#include "runtime/ort/ort_library.h"

// Between memplan's values and ONNX Runtime's.
namespace memplan::session {

// A dense tensor whose bytes and shape are someone else's.
struct TensorView {
  DatumType dtype = DatumType::kUndefined;
  ShapeView shape;
  std::byte* data = nullptr;
  bool is_on_gpu = false;

  bool is_set() const { return dtype != DatumType::kUndefined; }
  Bytes bytes() const { return is_set() ? tensor_bytes(dtype, shape).value_or(0) : 0; }
};

// ONNX Runtime numbers its types as ONNX does, but for three that it has added in another order.
// The first of these is for making a tensor, where releases before 1.31 take ONNX's numbers all the
// same.
ONNXTensorElementDataType element_type_of(const OrtLibrary& ort, DatumType dtype);
DatumType datum_type_of(ONNXTensorElementDataType type);

// These borrow the bytes of numbers. The second is for a value on the host, other than kNone.
absl::StatusOr<Owned<OrtValue>> to_ort(const OrtLibrary& ort, const TensorView& tensor,
                                       const OrtMemoryInfo* memory);
absl::StatusOr<Owned<OrtValue>> to_ort(const OrtLibrary& ort, const SessionValue& value);

// The type and shape of a tensor, without its contents.
absl::StatusOr<SessionValue> describe_tensor(const OrtLibrary& ort, const OrtValue* tensor);

// For a value on the host. If it is a tensor of numbers, `copy` makes the result's own.
using CopyTensor = absl::FunctionRef<absl::StatusOr<DeviceTensor>(const TensorView&)>;
absl::StatusOr<SessionValue> from_ort(const OrtLibrary& ort, OrtValue* value, CopyTensor copy);

// Uninitialized, and outside any budget.
absl::StatusOr<DeviceTensor> allocate_on_host(DatumType dtype, ShapeView shape);
absl::StatusOr<DeviceTensor> copy_on_host(const TensorView& tensor);

}  // namespace memplan::session
