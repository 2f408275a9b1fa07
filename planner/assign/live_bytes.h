#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include <memplan/datum_type.h>

namespace memplan {

// Live bytes at each step, with logarithmic updates and maxima over inclusive ranges of steps.
class LiveBytes {
 public:
  explicit LiveBytes(std::size_t steps)
      : leaves_(static_cast<std::int64_t>(std::bit_ceil(steps))), nodes_(2 * leaves_) {}

  void add(std::int64_t first, std::int64_t last, Bytes bytes) {
    add(1, 0, leaves_ - 1, first, last, bytes);
  }
  Bytes peak(std::int64_t first, std::int64_t last) const {
    return peak(1, 0, leaves_ - 1, first, last);
  }

 private:
  struct Entry {
    Bytes added = 0;  // To every step below.
    Bytes peak = 0;   // Of the steps below, counting `added`.
  };

  void add(std::int64_t node, std::int64_t low, std::int64_t high, std::int64_t first,
           std::int64_t last, Bytes bytes) {
    if (last < low || high < first) return;
    if (first <= low && high <= last) {
      nodes_[node].added += bytes;
      nodes_[node].peak += bytes;
      return;
    }
    const std::int64_t middle = (low + high) / 2;
    add(2 * node, low, middle, first, last, bytes);
    add(2 * node + 1, middle + 1, high, first, last, bytes);
    nodes_[node].peak =
        nodes_[node].added + std::max(nodes_[2 * node].peak, nodes_[2 * node + 1].peak);
  }

  Bytes peak(std::int64_t node, std::int64_t low, std::int64_t high, std::int64_t first,
             std::int64_t last) const {
    if (last < low || high < first) return INT64_MIN / 2;
    if (first <= low && high <= last) return nodes_[node].peak;
    const std::int64_t middle = (low + high) / 2;
    return nodes_[node].added + std::max(peak(2 * node, low, middle, first, last),
                                         peak(2 * node + 1, middle + 1, high, first, last));
  }

  std::int64_t leaves_;
  std::vector<Entry> nodes_;
};

}  // namespace memplan
