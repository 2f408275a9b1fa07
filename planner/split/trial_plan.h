#pragma once

#include <memory>
#include <vector>

#include "planner/assign/assigned_profile.h"
#include "planner/split/scheduled_graph.h"

namespace memplan::split {

// What every version of the model is planned for.
struct PlanSettings {
  std::vector<DimOptions> profiles;
  ArenaRules rules;
  std::set<std::string> distrusted;  // By the verifier of the original's plan.
};

// One version of the model, planned quickly: its real plan is no larger.
class TrialPlan {
 public:
  static absl::StatusOr<std::unique_ptr<TrialPlan>> run(ShapeInference inference,
                                                        const PlanSettings& settings);

  const ShapeInference& inference() const { return inference_; }
  Bytes arena_bytes() const { return largest_->assigned->assignment.packing.height; }
  double multiply_adds(std::size_t profile) const { return multiply_adds_[profile]; }
  std::size_t largest_profile() const { return largest_profile_; }
  bool is_too_hard_to_prove() const;
  std::int64_t tensors_without_formula() const;

  // Its formulas are verified, since the cuts are computed from them.
  absl::StatusOr<ScheduledGraph*> scheduled();

 private:
  struct Planned {
    SymbolicShapes symbolic;
    std::unique_ptr<AssignedProfile> assigned;
  };

  TrialPlan(ShapeInference inference, const PlanSettings& settings)
      : inference_(std::move(inference)), settings_(settings) {}
  absl::StatusOr<std::unique_ptr<Planned>> plan(const DimOptions& dims) const;

  ShapeInference inference_;
  const PlanSettings& settings_;
  std::unique_ptr<Planned> largest_;
  std::size_t largest_profile_ = 0;
  std::vector<double> multiply_adds_;
  std::optional<SymbolicShapes> all_profiles_;
  std::optional<ScheduledGraph> scheduled_;
};

}  // namespace memplan::split
