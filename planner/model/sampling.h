#pragma once

#include <cstdint>
#include <vector>

#include <memplan/schema.h>

namespace memplan {

enum class Sampling : std::uint8_t {
  kSpotCheck,  // Of what formulas have proved.
  kThorough,   // Where samples are all there is.
};

struct Samples {
  std::vector<std::vector<std::int64_t>> points;  // The top corner first, then the bottom one.
  bool is_exhaustive = false;
};

// Chooses where in a box of ranges to evaluate a graph, deterministically: every point if there are
// few, otherwise corners and a spread of inner points. `cost` is the nodes evaluated for one point.
Samples sample_ranges(const std::vector<DimRange>& ranges, std::int64_t cost, Sampling sampling);

}  // namespace memplan
