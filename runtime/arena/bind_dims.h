#pragma once

#include <memplan/resolve.h>

#include "runtime/arena/resolution.h"

// From the shapes of a request's inputs to the sizes of the plan's named dims.
namespace memplan::internal {

// The independent dim that an axis is, if it is exactly one.
const DimRange* dim_of_axis(const Profile& profile, TensorId tensor, std::size_t axis);

// As Resolver::resolve_inputs.
absl::StatusOr<ResolvedPlan> bind_dims(ResolutionCache& resolutions,
                                       absl::Span<const FedShape> inputs);

}  // namespace memplan::internal
