#pragma once

#include <memplan/planner.h>
#include <memplan/split_region.h>

#include "planner/model/model.h"

namespace memplan {

struct FoundSplit {
  Model original;
  Model model;  // The original, if nothing is gained.
  DeviceResolvedMemSchema before;
  PlanResult after;
  std::vector<SplitRegion> regions;
  double extra_work = 0;  // As a share of the original's multiply-adds.
};

// With `options.budget`, only as far as that needs. An arena that stays larger is no error. With
// `least_gain`, nothing is tried unless that share of the arena seems within reach.
absl::StatusOr<FoundSplit> find_split(Model model, const PlanOptions& options,
                                      double max_extra_work, double least_gain = 0);

}  // namespace memplan
