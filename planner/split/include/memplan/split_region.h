#pragma once

#include <string>
#include <vector>

#include <memplan/datum_type.h>

namespace memplan {

// Nodes that a split model runs a piece at a time.
struct SplitRegion {
  std::string from;  // The first and the last tensor that it makes.
  std::string to;
  std::int64_t nodes = 0;
  std::vector<std::int64_t> shape;  // Of `to`, at its largest.
  int axis = 0;
  int pieces = 0;
};

}  // namespace memplan
