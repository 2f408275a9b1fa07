#pragma once

#include <memory>

#include "planner/assign/assignment.h"
#include "planner/assign/size_bounds.h"

namespace memplan {

struct ArenaRules {
  FeatureSet features;
  Bytes alignment = 0;
  bool inputs_in_arena = false;
  bool outputs_in_arena = false;
  bool reuse = true;
};

enum class Thoroughness : std::uint8_t {
  kFull,
  kQuick,  // The arena of a full search is no larger.
};

// The phases from symbolic shapes to offsets, for `plan` and `split` alike. It borrows the shapes.
class AssignedProfile {
 public:
  static absl::StatusOr<std::unique_ptr<AssignedProfile>> of(const ShapeInference& inference,
                                                             const SymbolicShapes& symbolic,
                                                             const ArenaRules& rules,
                                                             Thoroughness thoroughness);
  AssignedProfile(const AssignedProfile&) = delete;  // The workload borrows the bounds.
  AssignedProfile& operator=(const AssignedProfile&) = delete;

  const SizeBounds bounds;
  const Workload workload;
  Assignment assignment;

 private:
  AssignedProfile(const ShapeInference& inference, const SymbolicShapes& symbolic,
                  const ArenaRules& rules, SizeBounds own);
};

}  // namespace memplan
