#include <memplan/datum_type.h>

#include <algorithm>
#include <array>

#include "schema/base/errors.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

constexpr std::array kNames = {
    "undefined",      "float32",    "uint8",          "int8",       "uint16",    "int16",
    "int32",          "int64",      "string",         "bool",       "float16",   "float64",
    "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
    "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
    "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"};
static_assert(kNames.size() == sizeof(internal::kElementBits));

}  // namespace

absl::string_view name_of(DatumType type) {
  const auto index = static_cast<std::size_t>(type);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::optional<DatumType> datum_type_named(absl::string_view name) {
  const auto* found = std::find(kNames.begin() + 1, kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DatumType>(found - kNames.begin());
}

absl::StatusOr<Bytes> tensor_bytes(DatumType type, ShapeView shape) {
  const Bytes bytes = internal::tensor_bytes_or_negative(type, shape);
  if (bytes >= 0) return bytes;
  if (bit_width(type) == 0)
    return invalid("elements of type ", name_of(type), " have no fixed size");
  const std::int64_t smallest = *std::min_element(shape.begin(), shape.end());
  if (smallest < 0) return invalid("a shape has the negative dim ", smallest);
  if (smallest == 0) return 0;  // The product overflowed before it reached the zero.
  return invalid("the size of ", name_of(type), format_shape(shape), " overflows 64 bits");
}

}  // namespace memplan
