#include "schema/plan/made_up_data.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <stdexcept>

#include <absl/strings/match.h>

#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

struct Distribution {
  float low = 0;
  float high = 0;
  int lowest_integer = 0;
  int highest_integer = 1;
};

template <typename T>
T unwrap(absl::StatusOr<T> result, const std::string& name) {
  if (!result.ok())
    throw std::runtime_error(quote(name) + ": " + std::string(result.status().message()));
  return *std::move(result);
}

std::uint64_t to_float16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const int exponent = static_cast<int>(bits >> 23 & 0xff) - 112;
  return exponent <= 0 ? 0 : (bits >> 16 & 0x8000) | exponent << 10 | (bits >> 13 & 0x3ff);
}

std::uint64_t draw(DatumType dtype, const Distribution& distribution, std::uint32_t random) {
  const float real = distribution.low + (distribution.high - distribution.low) *
                                            static_cast<float>(random >> 7) * 0x1p-24F;
  switch (dtype) {
    case DatumType::kFloat32:
    case DatumType::kComplex64: return std::bit_cast<std::uint32_t>(real);
    case DatumType::kFloat64:
    case DatumType::kComplex128: return std::bit_cast<std::uint64_t>(static_cast<double>(real));
    case DatumType::kFloat16: return to_float16(real);
    case DatumType::kBFloat16: return std::bit_cast<std::uint32_t>(real) >> 16;
    case DatumType::kInt8: return static_cast<int>(random % 15) - 7;
    case DatumType::kUint8: return random >> 8;
    case DatumType::kFloat8E8M0: return 126 + random % 2;
    case DatumType::kFloat8E4M3FN:
    case DatumType::kFloat8E4M3FNUZ:
    case DatumType::kFloat8E5M2:
    case DatumType::kFloat8E5M2FNUZ: return 0x28 + random % 16;
    default:
      if (bit_width(dtype) < 8) return random >> 8;
      return distribution.lowest_integer +
             (random >> 8) % (distribution.highest_integer - distribution.lowest_integer + 1);
  }
}

std::string seeded(const std::string& name, DatumType dtype, ShapeView shape,
                   const Distribution& distribution) {
  std::string bytes(unwrap(tensor_bytes(dtype, shape), name), '\0');
  Fnv1a seed;
  seed.add_text(name);
  std::minstd_rand random(seed.value() % INT32_MAX);
  const bool is_complex = dtype == DatumType::kComplex64 || dtype == DatumType::kComplex128;
  const std::size_t width = std::max(bit_width(dtype) / (is_complex ? 16 : 8), 1);
  for (std::size_t position = 0; position < bytes.size(); position += width) {
    const std::uint64_t element = draw(dtype, distribution, random());
    std::memcpy(&bytes[position], &element, width);
  }
  return bytes;
}

// A vector may be a variance or a scale, so it is positive. The rest is scaled to its likely
// fan-in, so that activations neither grow nor vanish from layer to layer.
Distribution weight_distribution(ShapeView shape) {
  if (shape.size() < 2) return {0.25F, 0.75F};
  double fan_in = 1;
  for (const std::int64_t dim : shape.subspan(1)) fan_in *= static_cast<double>(dim);
  if (shape.size() == 2)
    fan_in = static_cast<double>(std::min<std::int64_t>(std::max(shape[0], shape[1]), 4096));
  const auto limit = static_cast<float>(std::sqrt(3 / std::max(fan_in, 1.0)));
  return {-limit, limit};
}

}  // namespace

std::string made_up_input(const std::string& name, DatumType dtype, ShapeView shape) {
  const bool is_mask = absl::StrContainsIgnoreCase(name, "mask");
  return seeded(name, dtype, shape,
                is_mask
                    ? Distribution{1, 1, 1, 1}
                    : Distribution{-1, 1, absl::StrContainsIgnoreCase(name, "length") ? 1 : 0, 1});
}

std::string made_up_weight(const std::string& name, DatumType dtype, ShapeView shape) {
  return seeded(name, dtype, shape, weight_distribution(shape));
}

}  // namespace memplan
