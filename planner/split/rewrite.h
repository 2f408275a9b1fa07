#pragma once

#include <memory>
#include <vector>

#include "planner/split/sweep.h"

namespace memplan::split {

struct Rewritten {
  std::shared_ptr<const onnx::ModelProto>
      proto;                              // Without the contents of large tensors, as the site's.
  std::vector<std::size_t> failed_zones;  // If there are any, it is of no use.
  bool is_guarded = false;                // It has a guard that every run must pass.
};

// The model in the plan's order, with the zones in pieces, and without what only they had needed.
Rewritten rewrite(Site& site, const std::vector<Zone>& zones, bool is_guarded);

}  // namespace memplan::split
