#pragma once

#include <functional>
#include <optional>

#include <memplan/split_region.h>

#include "planner/split/trial_plan.h"

namespace memplan::split {

struct Goal {
  std::optional<Bytes> budget;  // Without one, as low as is worthwhile.
  double max_extra_work = 0;
  // Prepares a rewritten model, as the original was prepared.
  std::function<absl::StatusOr<ShapeInference>(std::shared_ptr<const onnx::ModelProto>)> open;
  std::function<void(const std::string& activity)> report;
  double least_gain = 0;  // A share of the arena.
};

struct Version {
  std::unique_ptr<TrialPlan> trial;
  std::vector<SplitRegion> regions;
  double extra_work = 0;  // As a share of the original's multiply-adds, in the worst profile.
  bool is_guarded = false;
};

// The original, if no split is better.
absl::StatusOr<Version> search(std::unique_ptr<TrialPlan> original, const PlanSettings& settings,
                               const Goal& goal);

}  // namespace memplan::split
