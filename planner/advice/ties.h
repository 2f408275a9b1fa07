#pragma once

#include <map>
#include <string>

#include "planner/shapes/shape_inference.h"

namespace memplan {

// Named dims that the graph allows only one size, as it does the `kv_cache_dim` of GenAI's builder.
std::vector<DimRange> find_fixed_dims(const ShapeInference& inference);

// Unbound dims that the graph ties to a size, to one other dim, or to the sum of two: {"total",
// "past+seq"}. Found by trying small sizes, so it is advice, and may miss a tie.
std::map<std::string, std::string> find_ties(const ShapeInference& inference,
                                             const DimOptions& options);

}  // namespace memplan
