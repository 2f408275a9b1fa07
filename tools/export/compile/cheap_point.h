#pragma once

#include "tools/export/compile/source_model.h"

namespace memplan::compiling {

// What a run may take that is made only to measure or to compare.
inline constexpr Bytes kCheapBytes = Bytes{64} << 20;

// A point that stands for a larger one. Some dims have been shrunk, all by about the same factor.
struct CheapPoint {
  DimPoint point;
  bool is_cheap = false;
  double factor = 1;
  double share = 1;  // Its arena over that of the larger one.
  // The same dims shrunk about twice as far, which shows how fast something grows with them.
  std::optional<DimPoint> further = std::nullopt;
  double further_factor = 1;
};

// The largest at which a graph with that plan takes no more than kCheapBytes, or else the smallest
// that is found. It is `top` itself if no dim can be shrunk. Rows stay as they are.
CheapPoint cheap_point(const SourceModel& source_model, const DeviceResolvedMemSchema& plan,
                       const DimPoint& top);

}  // namespace memplan::compiling
