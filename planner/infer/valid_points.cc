#include "planner/infer/valid_points.h"

#include <iterator>

#include "schema/base/errors.h"

namespace memplan {

absl::Status for_each_valid_point(
    const Graph& graph, const ShapeInference& inference, const DimSpace& space,
    const std::function<absl::Status(const DimPoint&, Shapes)>& visit) {
  bool is_top = true;
  for (const std::vector<std::int64_t>& sizes : space.sample(std::ssize(graph.nodes))) {
    const bool may_skip = !std::exchange(is_top, false);
    const absl::StatusOr<DimPoint> point = space.point(sizes);
    if (!point.ok() && may_skip) continue;
    MEMPLAN_RETURN_IF_ERROR(point.status());
    absl::StatusOr<Shapes> shapes = inference.run(*point);
    if (absl::IsOutOfRange(shapes.status()) && may_skip) continue;
    MEMPLAN_RETURN_IF_ERROR(shapes.status());
    MEMPLAN_RETURN_IF_ERROR(visit(*point, *std::move(shapes)));
  }
  return absl::OkStatus();
}

}  // namespace memplan
