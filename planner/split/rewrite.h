#pragma once

#include <memory>
#include <vector>

#include "planner/split/sweep.h"

namespace memplan::split {

struct Rewritten {
  std::shared_ptr<const onnx::ModelProto>
      proto;  // Without the contents of large tensors, as the graph's own.
  std::vector<std::size_t> failed_regions;  // If there are any, it is of no use.
  bool is_guarded = false;                  // It has a guard that every run must pass.
};

// The model in the plan's order, with the regions in pieces, and without what only they had needed.
Rewritten rewrite(ScheduledGraph& scheduled, const std::vector<Region>& regions, bool is_guarded);

}  // namespace memplan::split
