#pragma once

#include <string>
#include <vector>

#include "planner/advice/free_dims.h"

namespace memplan {

// Ranges of the free dims that hold the request, and whose top is valid or cut off by the limits.
struct FoundRanges {
  std::vector<DimRange> dims;
  std::vector<std::string> limits;
};

enum class Reach : std::uint8_t {
  kFar,     // As far as requests are likely ever to go.
  kMiddle,  // For models that cannot be proved, or whose sizes overflow, so far out.
  kNear,    // From an eighth of each size to the next power of two.
};

// A dim of `given` keeps its range. One that a state has to itself starts at 0.
FoundRanges find_ranges(const ShapeInference& inference, const FreeDims& free,
                        const std::vector<DimRange>& given, Reach reach);

}  // namespace memplan
