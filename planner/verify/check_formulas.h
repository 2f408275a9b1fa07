#pragma once

#include <optional>

#include "planner/shapes/symbolic_shapes.h"
#include "schema/plan/profile_resolver.h"

// Holds formulas against the shapes that ordinary inference gives at one point.
namespace memplan {

// The first node output whose traced formulas give something else. At a point that they take to be
// invalid, they claim only that it has a size.
std::optional<TensorId> first_contradicted(const Graph& graph, const SymbolicShapes& symbolic,
                                           const DimPoint& point, const Shapes& shapes);

// The same for a plan's stored formulas, as resolving gives them.
absl::Status check_resolved_shapes(const Graph& graph, const ProfileResolver& resolver,
                                   const ResolvedSizes& sizes, const Shapes& shapes);

// Whether the stored formulas are those that were traced, and so share their proof.
bool are_traced_formulas(const internal::ProfileFormulas& stored, const SymbolicShapes& symbolic);

}  // namespace memplan
