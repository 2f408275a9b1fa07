#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include <absl/types/span.h>

namespace memplan::order {

// Sets of tasks as words of bits.
using Bits = absl::Span<std::uint64_t>;
using ConstBits = absl::Span<const std::uint64_t>;

inline std::size_t words_for(std::size_t bits) { return (bits + 63) / 64; }
inline bool has_bit(ConstBits bits, int index) {
  return (bits[index / 64] >> (index % 64) & 1) != 0;
}
inline void flip_bit(Bits bits, int index) { bits[index / 64] ^= std::uint64_t{1} << (index % 64); }

inline void add_bits(Bits bits, ConstBits more) {
  for (std::size_t word = 0; word < bits.size(); ++word) bits[word] |= more[word];
}

// `visit` may change the set; it sees each word as it was on reaching it.
template <typename Visit>
void for_each_bit(ConstBits bits, const Visit& visit) {
  for (std::size_t word = 0; word < bits.size(); ++word) {
    for (std::uint64_t rest = bits[word]; rest != 0; rest &= rest - 1)
      visit(static_cast<int>(word * 64) + std::countr_zero(rest));
  }
}

class BitRows {
 public:
  explicit BitRows(std::size_t size) : words_(words_for(size)), bits_(size * words_) {}
  Bits operator[](std::size_t row) { return {bits_.data() + row * words_, words_}; }

 private:
  std::size_t words_;
  std::vector<std::uint64_t> bits_;
};

}  // namespace memplan::order
