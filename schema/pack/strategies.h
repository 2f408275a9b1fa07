#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "schema/pack/instance.h"

namespace memplan::packing {

// What is known of an instance so far.
struct Incumbent {
  Solution best;
  Bytes bound = 0;   // Proved.
  Bytes enough = 0;  // A height to stop at, even if it is above the bound.

  Bytes goal() const { return std::max(bound, enough); }
};

// One way of improving on an incumbent. It keeps what it has learned from turn to turn, and depends
// on nothing but its own earlier turns, so strategies can run side by side.
class Strategy {
 public:
  Strategy() = default;
  Strategy(const Strategy&) = delete;
  Strategy& operator=(const Strategy&) = delete;
  virtual ~Strategy() = default;

  // Spends about `allowance` units of work, and returns how many.
  virtual std::int64_t take_turn(Incumbent& incumbent, std::int64_t allowance,
                                 const Interrupt& interrupt) = 0;
};

Solution first_packing(const Instance& instance, const Interrupt& interrupt);
std::vector<std::unique_ptr<Strategy>> make_strategies(const Instance& instance);

}  // namespace memplan::packing
