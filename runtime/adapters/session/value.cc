#include "runtime/adapters/session/value.h"

#include <cstdlib>
#include <cstring>

#include "runtime/device/backend.h"
#include "schema/arithmetic.h"

namespace memplan::session {

Value view_of(const void* data, DatumType dtype, ShapeView shape,
              std::shared_ptr<const void> owner) {
  return {dtype,
          {shape.begin(), shape.end()},
          static_cast<std::byte*>(const_cast<void*>(data)),
          internal::tensor_bytes_or_negative(dtype, shape),
          std::move(owner)};
}

Value view_of(const DeviceTensor& tensor) {
  return view_of(tensor.data(), tensor.dtype(), tensor.shape(),
                 std::make_shared<DeviceTensor>(tensor));
}

Value allocate_value(DatumType dtype, ShapeView shape) {
  const Bytes bytes = std::max<Bytes>(internal::tensor_bytes_or_negative(dtype, shape), 1);
  void* data =
      std::aligned_alloc(internal::kDeviceAlignment, round_up(bytes, internal::kDeviceAlignment));
  if (data == nullptr) throw std::bad_alloc();
  return view_of(data, dtype, shape, std::shared_ptr<void>(data, std::free));
}

void copy_bytes(const Value& from, void* to) {
  if (from.bytes > 0) std::memmove(to, from.data, from.bytes);
}

}  // namespace memplan::session
