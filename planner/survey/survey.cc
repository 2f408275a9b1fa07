#include "planner/survey/survey.h"

#include <algorithm>
#include <iterator>

#include "planner/infer/valid_points.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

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

absl::Status refuse_dynamic(const Graph& graph, const Shapes& shapes) {
  const auto is_dynamic = [&](TensorId id) { return id != kNoTensor && !shapes[id].is_sized(); };
  for (const NodeId id : graph.file_order) {
    const auto found = std::ranges::find_if(graph.nodes[id].outputs, is_dynamic);
    if (found == graph.nodes[id].outputs.end()) continue;
    return refused("--strict: ", quote(graph.tensors[*found].name),
                   " has no size: ", shapes[*found].cause,
                   "\n  an --engine file can give it a shape or an upper bound");
  }
  return absl::OkStatus();
}

}  // namespace memplan
