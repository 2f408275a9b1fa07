#include "planner/assign/size_bounds.h"

#include <algorithm>

#include "planner/shapes/valid_points.h"
#include "schema/base/errors.h"

namespace memplan {
namespace {

void keep_larger(TensorShape& kept, const TensorShape& other) {
  if (!kept.is_sized()) {
    if (kept.dims && (!other.dims || other.dims->size() != kept.dims->size())) kept.dims.reset();
  } else if (!other.is_sized() || other.bytes > kept.bytes) {
    kept.dtype = other.dtype;
    kept.dims = other.dims;
    kept.bytes = other.bytes;
    kept.cause = other.cause;
  }
}

}  // namespace

absl::StatusOr<SizeBounds> bound_sizes(const ShapeInference& inference,
                                       const SymbolicShapes& symbolic) {
  SizeBounds bounds{symbolic.shapes};
  if (symbolic.first_sampled() != nullptr) {
    const PointVisitor visit = [&](const DimPoint&, const Shapes& shapes) {
      for (std::size_t id = 0; id < shapes.size(); ++id) {
        if (bounds.largest[id].is_sampled()) keep_larger(bounds.largest[id], shapes[id]);
      }
      return absl::OkStatus();
    };
    MEMPLAN_RETURN_IF_ERROR(
        for_each_valid_point(inference, symbolic, Sampling::kThorough, visit).status());
  }
  const auto sampled = std::ranges::find_if(bounds.largest, [](const TensorShape& shape) {
    return shape.is_sampled() && shape.is_sized();
  });
  if (sampled != bounds.largest.end()) bounds.unproved_cause = sampled->gap;
  bounds.opportunities = find_opportunities(inference.graph(), bounds.largest);
  return bounds;
}

}  // namespace memplan
