#include "planner/shapes/fact.h"

#include <algorithm>

#include <absl/strings/str_cat.h>

#include "schema/plan/describe.h"

namespace memplan::shapes {
namespace {

Number round_to_bits(Number value, int bits, Number smallest_normal, Number largest) {
  if (value == 0) return value;
  if (!(std::abs(value) >= smallest_normal && std::abs(value) <= largest)) return kUnknownValue;
  const int shift = bits - 1 - std::ilogb(value);
  return std::ldexp(std::nearbyint(std::ldexp(value, shift)), -shift);
}

}  // namespace

std::int64_t Fact::dim(std::int64_t axis) const {
  return dims ? (*dims)[normalize_axis(axis, dims->size())] : kUnknownDim;
}

std::int64_t Fact::count() const { return dims ? product_of(*dims) : kUnknownDim; }

Fact tensor_fact(DatumType dtype, std::optional<Dims> dims) { return {dtype, std::move(dims)}; }

Fact common_fact(const Fact& a, const Fact& b) {
  Fact common{.dtype = a.dtype == b.dtype ? a.dtype : DatumType::kUndefined,
              .cause = a.cause != nullptr && !a.is_shaped() ? a.cause
                       : b.is_shaped()                      ? nullptr
                                                            : b.cause};
  if (a.container != nullptr && b.container != nullptr &&
      a.container->SerializeAsString() == b.container->SerializeAsString()) {
    common.container = a.container;
  }
  if (a.dims && a.rank() == b.rank()) {
    common.dims = a.dims;
    for (int axis = 0; axis < a.rank(); ++axis) {
      if (a.dim(axis) != b.dim(axis)) (*common.dims)[axis] = kUnknownDim;
    }
  }
  return common;
}

std::int64_t add_dims(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (a == kUnknownDim || b == kUnknownDim) return kUnknownDim;
  if (__builtin_add_overflow(a, b, &sum)) throw InvalidModel("a size overflows 64 bits");
  return sum;
}

std::int64_t multiply_dims(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (a == kUnknownDim || b == kUnknownDim) return kUnknownDim;
  if (__builtin_mul_overflow(a, b, &product)) throw InvalidModel("a size overflows 64 bits");
  return product;
}

std::int64_t product_of(ShapeView dims) {
  if (std::ranges::find(dims, kUnknownDim) != dims.end()) return kUnknownDim;
  std::int64_t product = 1;
  for (const std::int64_t dim : dims) product = multiply_dims(product, dim);
  return product;
}

std::optional<Dims> broadcast(const std::optional<Dims>& a, const std::optional<Dims>& b) {
  if (!a || !b) return std::nullopt;
  Dims result = a->size() >= b->size() ? *a : *b;
  const Dims& shorter = a->size() >= b->size() ? *b : *a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    std::int64_t& dim = result[result.size() - shorter.size() + i];
    if (shorter[i] == 1 || shorter[i] == dim || (shorter[i] == kUnknownDim && dim != 1)) continue;
    if (dim != 1 && dim != kUnknownDim) {
      throw InvalidModel(
          absl::StrCat(format_shape(*a), " and ", format_shape(*b), " do not broadcast"));
    }
    dim = shorter[i];
  }
  return result;
}

std::size_t normalize_axis(std::int64_t axis, std::size_t rank) {
  const auto signed_rank = static_cast<std::int64_t>(rank);
  if (axis < -signed_rank || axis >= signed_rank) {
    throw InvalidModel(absl::StrCat("axis ", axis, " is out of range for rank ", rank));
  }
  return axis < 0 ? axis + signed_rank : axis;
}

std::int64_t to_int(Number value) {
  if (!(value >= INT64_MIN && value <= INT64_MAX)) throw InvalidModel("a size overflows 64 bits");
  return static_cast<std::int64_t>(value);
}

Number round_to_type(Number value, DatumType dtype) {
  if (!is_known(value)) return value;
  switch (dtype) {
    case DatumType::kBool: return value != 0 ? 1 : 0;
    case DatumType::kFloat64: return static_cast<double>(value);
    case DatumType::kFloat32: return static_cast<float>(value);
    case DatumType::kFloat16: return round_to_bits(value, 11, 0x1p-14, 65504);
    case DatumType::kBFloat16: return round_to_bits(value, 8, 0x1p-126, 0x1p127);
    default: break;
  }
  const bool is_signed = dtype == DatumType::kInt64 || dtype == DatumType::kInt32 ||
                         dtype == DatumType::kInt16 || dtype == DatumType::kInt8;
  const Number half = static_cast<Number>(std::uint64_t{1} << (bit_width(dtype) - 1));
  const Number whole = std::trunc(value);
  return whole >= (is_signed ? -half : 0) && whole < (is_signed ? half : 2 * half) ? whole
                                                                                   : kUnknownValue;
}

}  // namespace memplan::shapes
