#pragma once

#include "planner/assign/assignment.h"

// Turns the planner's working values into the schema's.
namespace memplan {

// A plan without profiles, whose features have no operators yet.
DeviceResolvedMemSchema emit_graph(const Graph& graph, const FeatureSet& allowed);

// Adds the stacking order to `formulas`. Without `reuse`, buffers stay apart when resolved too.
Profile emit_profile(const Workload& workload, Assignment assignment,
                     internal::ProfileFormulas formulas, bool reuse);

// Adds to `used` each operator that the assignment uses a feature on.
void note_operators_used(const Graph& graph, const Assignment& assignment,
                         const FeatureSet& allowed, FeatureSet& used);

}  // namespace memplan
