#include "planner/dims/survey.h"

#include <algorithm>
#include <iterator>

#include "schema/errors.h"

namespace memplan {
namespace {

void keep_larger(TensorShape& kept, TensorShape other) {
  if (!kept.is_sized()) {
    if (kept.dims && (!other.dims || other.dims->size() != kept.dims->size())) kept.dims.reset();
  } else if (!other.is_sized() || other.bytes > kept.bytes) {
    kept = std::move(other);
  }
}

}  // namespace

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

absl::StatusOr<Survey> survey_profile(const Graph& graph, const ShapeInference& inference,
                                      const DimSpace& space) {
  Survey survey{space.dims()};
  bool is_top = true;
  MEMPLAN_RETURN_IF_ERROR(
      for_each_valid_point(graph, inference, space, [&](const DimPoint& point, Shapes shapes) {
        for (DimRange& dim : survey.dims) {
          if (dim.expression.empty()) continue;
          const std::int64_t size = point.values.at(dim.name);
          dim.min = is_top ? size : std::min(dim.min, size);
          dim.max = std::max(dim.max, size);
        }
        if (std::exchange(is_top, false)) {
          survey.warnings = inference.contradictions(shapes);
          survey.opportunities = find_opportunities(graph, shapes);
          survey.largest = std::move(shapes);
        } else {
          intersect(survey.opportunities, find_opportunities(graph, shapes));
          for (std::size_t id = 0; id < shapes.size(); ++id)
            keep_larger(survey.largest[id], std::move(shapes[id]));
        }
        return absl::OkStatus();
      }));
  return survey;
}

}  // namespace memplan
