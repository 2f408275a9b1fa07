#pragma once

#include <cstdint>

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>
#include <absl/types/span.h>

namespace memplan {

// Sizes and offsets. Signed, so that a negative request is an error instead of a huge size.
using Bytes = std::int64_t;

// A borrowed list of dims, outermost first. Empty for a scalar.
using ShapeView = absl::Span<const std::int64_t>;

// Element types, numbered as in ONNX's TensorProto.DataType.
enum class DatumType : std::int32_t {
  kUndefined = 0,  // Also sequences, maps and opaque payloads.
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBFloat16 = 16,
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUint4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUint2 = 25,
  kInt2 = 26,
  kFloat6E2M3 = 27,
  kFloat6E3M2 = 28,
};

namespace internal {

inline constexpr std::uint8_t kElementBits[] = {0,  32, 8,  8,  16, 16,  32, 64, 0, 8,
                                                16, 64, 32, 64, 64, 128, 16, 8,  8, 8,
                                                8,  4,  4,  4,  8,  2,   2,  6,  6};

}  // namespace internal

// The width of one element, or 0 for a type without a fixed size.
constexpr int bit_width(DatumType type) {
  const auto index = static_cast<std::uint32_t>(type);
  return index < sizeof(internal::kElementBits) ? internal::kElementBits[index] : 0;
}

// "float32", "int4" and so on.
absl::string_view name_of(DatumType type);

// The unpadded size of a tensor. Types under 8 bits pack over the whole tensor, rounded up.
absl::StatusOr<Bytes> tensor_bytes(DatumType type, ShapeView shape);

namespace internal {

// tensor_bytes for hot paths: -1 in place of an error.
inline Bytes tensor_bytes_or_negative(DatumType type, ShapeView shape) {
  std::int64_t bits = bit_width(type);
  std::int64_t signs = bits - 1;
  for (const std::int64_t dim : shape) {
    signs |= dim;
    if (__builtin_mul_overflow(bits, dim, &bits)) return -1;
  }
  return signs < 0 ? -1 : static_cast<Bytes>((static_cast<std::uint64_t>(bits) + 7) / 8);
}

}  // namespace internal
}  // namespace memplan
