#pragma once

#include <vector>

#include "planner/verify/verify_plan.h"
#include "tools/export/running/compare.h"

// The sizes to run at when no data is given, and seeded inputs for them.
namespace memplan::running {

struct Corners {
  std::size_t profile = 0;
  DimPoint top;
  std::optional<DimPoint> bottom;  // Unless its inputs are the top's.
};

// The largest and smallest valid points of one profile, with some of its dims at these sizes.
absl::StatusOr<Corners> narrowed_corners(const ShapeInference& inference,
                                         const DeviceResolvedMemSchema& schema, std::size_t index,
                                         absl::Span<const DimSize> sizes);

// The largest and smallest valid points of each profile, or of the one that has `dims`, narrowed to
// those.
absl::StatusOr<std::vector<Corners>> corners_of(const ShapeInference& inference,
                                                const DeviceResolvedMemSchema& schema,
                                                const std::vector<std::string>& dims);

// Those of the first profile that has `dims`, which may leave some out. Nothing if none has them.
absl::StatusOr<std::optional<Corners>> corners_at(const ShapeInference& inference,
                                                  const DeviceResolvedMemSchema& schema,
                                                  absl::Span<const DimSize> dims);

absl::StatusOr<DeviceTensor> seeded_input(const std::string& name, DatumType dtype,
                                          ShapeView shape);
absl::StatusOr<Values> seeded_inputs(const ShapeInference& inference, const DimPoint& point);

std::string label_of(const DimPoint& point);

}  // namespace memplan::running
