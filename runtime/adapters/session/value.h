#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <memplan/device_tensor.h>

struct OrtValue;

namespace memplan::session {

// A tensor, sequence or map on the host, and whatever owns its bytes.
struct Value {
  DatumType dtype = DatumType::kUndefined;
  absl::InlinedVector<std::int64_t, 5> shape;
  std::byte* data = nullptr;
  Bytes bytes = -1;  // Negative unless it is a tensor of fixed-size elements.
  std::shared_ptr<const void> owner;
  std::shared_ptr<OrtValue> ort;  // For such a tensor, made only when a kernel needs it.

  bool is_dense() const { return bytes >= 0; }
  bool is_set() const { return is_dense() || ort != nullptr; }
};

using Values = std::vector<Value>;  // By TensorId.

Value view_of(const void* data, DatumType dtype, ShapeView shape,
              std::shared_ptr<const void> owner = nullptr);
Value view_of(const DeviceTensor& tensor);
// On the heap, and aligned as an arena is.
Value allocate_value(DatumType dtype, ShapeView shape);
// They may overlap.
void copy_bytes(const Value& from, void* to);

}  // namespace memplan::session
