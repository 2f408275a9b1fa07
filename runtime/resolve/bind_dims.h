#pragma once

#include <vector>

#include <memplan/resolve.h>

#include "runtime/resolve/resolution.h"

// From the shapes of a request's inputs to the sizes of the plan's named dims.
namespace memplan::internal {

struct InputShape {
  TensorId tensor = kNoTensor;
  ShapeView shape;  // kUnknownDim where any size will do.
};

// The independent dim that an axis is, if it is exactly one.
const DimRange* dim_of_axis(const Profile& profile, TensorId tensor, std::size_t axis);

struct Binding {
  std::vector<DimSize> dims;
  ResolvedPlan plan;
};

// Under the smallest profile that has these shapes. A dim that they leave open gets its largest
// size. An error names the input at fault.
absl::StatusOr<Binding> bind_dims(const DeviceResolvedMemSchema& schema,
                                  ResolutionCache& resolutions,
                                  absl::Span<const InputShape> inputs);

}  // namespace memplan::internal
