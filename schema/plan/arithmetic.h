#pragma once

#include <cstdint>
#include <iterator>

#include <absl/strings/string_view.h>

#include <memplan/datum_type.h>

#include "schema/base/errors.h"

namespace memplan {

// No size or sum of sizes may pass this, so adding two of them cannot overflow.
inline constexpr Bytes kMaxBytes = Bytes{1} << 60;
inline constexpr Bytes kMaxAlignment = Bytes{1} << 30;
inline constexpr Bytes kElementAlignment = 8;  // Enough for any element type.

inline absl::Status check_alignment(Bytes alignment) {
  if (alignment > 0 && alignment <= kMaxAlignment && (alignment & (alignment - 1)) == 0)
    return absl::OkStatus();
  return invalid("the alignment must be a power of two up to 2^30, not ", alignment);
}

template <typename Container>
bool is_index(std::int64_t index, const Container& container) {
  return index >= 0 && index < std::ssize(container);
}

constexpr Bytes round_up(Bytes value, Bytes multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// 64-bit FNV-1a. Abseil's hashes differ between processes and its CRC is missing from the
// releases that distributions ship.
class Fnv1a {
 public:
  void add_bytes(absl::string_view bytes) {
    for (const char byte : bytes) state_ = (state_ ^ static_cast<std::uint8_t>(byte)) * kPrime;
  }
  void add_number(std::uint64_t number) {
    for (int shift = 0; shift < 64; shift += 8)
      state_ = (state_ ^ ((number >> shift) & 0xff)) * kPrime;
  }
  // With its length, so that neighbouring texts cannot run together.
  void add_text(absl::string_view text) {
    add_number(text.size());
    add_bytes(text);
  }
  std::uint64_t value() const { return state_; }

 private:
  static constexpr std::uint64_t kPrime = 0x100000001b3;
  std::uint64_t state_ = 0xcbf29ce484222325;
};

}  // namespace memplan
