#pragma once

#include <compare>
#include <cstdint>

#include <memplan/datum_type.h>

namespace memplan::packing {

// A height of the skyline, which is closed once the search has decided that nothing rests on it.
// A closed level is above the open one of its height, and below the next height.
class Level {
 public:
  constexpr Level() = default;
  static constexpr Level open_at(Bytes height) { return Level(height * kRanksPerHeight); }
  // Above every height.
  static constexpr Level wall() { return Level(INT64_MAX - 1); }
  static constexpr Level above_wall() { return Level(INT64_MAX); }

  constexpr Level closed() const { return Level(height() * kRanksPerHeight + 1); }
  constexpr Bytes height() const { return rank_ / kRanksPerHeight; }
  constexpr bool is_closed() const { return *this != open_at(height()); }
  // The lowest offset that an item on this level can take.
  constexpr Bytes lowest_offset() const { return is_closed() ? height() + 1 : height(); }

  constexpr auto operator<=>(const Level&) const = default;

 private:
  static constexpr std::int64_t kRanksPerHeight = 2;
  constexpr explicit Level(std::int64_t rank) : rank_(rank) {}

  std::int64_t rank_ = 0;  // One word, since comparing levels is the search's inner loop.
};

}  // namespace memplan::packing
