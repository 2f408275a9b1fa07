#pragma once

#include <cstdint>
#include <vector>

#include <memplan/schema.h>

namespace memplan {

// Chooses where in a box of ranges to evaluate a graph, deterministically. The top corner comes
// first, then the bottom one.
std::vector<std::vector<std::int64_t>> sample_ranges(const std::vector<DimRange>& ranges,
                                                     std::int64_t node_count);

}  // namespace memplan
