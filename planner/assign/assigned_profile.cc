#include "planner/assign/assigned_profile.h"

#include "schema/base/errors.h"

namespace memplan {

AssignedProfile::AssignedProfile(const ShapeInference& inference, const SymbolicShapes& symbolic,
                                 const ArenaRules& rules, SizeBounds own)
    : bounds(std::move(own)),
      workload{inference.graph(),        bounds.largest,  bounds.opportunities,
               symbolic.workspace_bytes, rules.alignment, rules.inputs_in_arena,
               rules.outputs_in_arena} {}

absl::StatusOr<std::unique_ptr<AssignedProfile>> AssignedProfile::of(
    const ShapeInference& inference, const SymbolicShapes& symbolic, const ArenaRules& rules,
    Thoroughness thoroughness) {
  MEMPLAN_ASSIGN_OR_RETURN(SizeBounds bounds, bound_sizes(inference, symbolic));
  std::unique_ptr<AssignedProfile> made(
      new AssignedProfile(inference, symbolic, rules, std::move(bounds)));
  MEMPLAN_ASSIGN_OR_RETURN(made->assignment,
                           thoroughness == Thoroughness::kQuick
                               ? assign_buffers_quickly(made->workload, rules.features)
                               : assign_buffers(made->workload, rules.features, rules.reuse));
  return made;
}

}  // namespace memplan
