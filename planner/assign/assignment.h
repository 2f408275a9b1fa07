#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/assign/buffer_layout.h"

namespace memplan {

struct Assignment {
  Roles roles;
  Layout layout;
  Packing packing;
  bool order_optimal = false;
};

// Roles, order, buffers and offsets for the smallest arena over every subset of `allowed`, so
// that allowing one more feature can never cost memory. Subsets whose bound rules them out are
// not worked through.
absl::StatusOr<Assignment> assign_buffers(const Workload& workload, const FeatureSet& allowed,
                                          bool reuse);

// The same for all of `allowed` alone.
absl::StatusOr<Assignment> assign_buffers_quickly(const Workload& workload,
                                                  const FeatureSet& allowed);

struct PeakEstimate {
  std::string features;
  Bytes peak_bytes = 0;
  Bytes folded_bytes = 0;
};

// What each feature alone, and all together, would bring the peak down to.
std::vector<PeakEstimate> estimate_features(const Workload& workload);

}  // namespace memplan
