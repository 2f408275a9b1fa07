#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include <memplan/planner.h>

#include "planner/buffers/layout.h"

namespace memplan {

struct Arrangement {
  Roles roles;
  Layout layout;
  Packing packing;
  bool order_optimal = false;
};

// Roles, order, buffers and offsets for the smallest arena over every subset of `allowed`, so
// that allowing one more feature can never cost memory. Subsets whose bound rules them out are
// not worked through.
absl::StatusOr<Arrangement> arrange(const Workload& workload, const FeatureSet& allowed,
                                    bool reuse);

// What each feature alone, and all together, would bring the peak down to.
std::vector<FeatureEstimate> estimate_features(const Workload& workload);

}  // namespace memplan
