#include "tools/export/ladder.h"

#include <set>

#include "planner/infer/study.h"
#include "planner/model/dim_text.h"
#include "planner/symbolic/search.h"
#include "schema/base/errors.h"

namespace memplan::execute {
namespace {

constexpr double kMostPoints = 200;
using Rungs = std::set<std::int64_t, std::greater<>>;

Rungs rungs_of(const DimRange& dim, std::int64_t ratio) {
  Rungs rungs = {dim.max};
  for (std::int64_t size = dim.max; size / ratio >= std::max<std::int64_t>(dim.min, 1);
       size = (size + ratio - 1) / ratio)
    rungs.insert((size + ratio - 1) / ratio);
  for (const std::int64_t special : {0, 1}) {
    if (dim.min <= special && special <= dim.max) rungs.insert(special);
  }
  return rungs;
}

// With many dims, the rungs are further apart, and in the end only the top is left.
std::vector<Point> grid_of(absl::Span<const DimRange> dims, const Point& top) {
  for (std::int64_t ratio = 2; ratio < std::int64_t{1} << 32; ratio *= 2) {
    double count = 1;
    for (const DimRange& dim : dims) count *= static_cast<double>(rungs_of(dim, ratio).size());
    if (count > kMostPoints) continue;
    std::vector<Point> points = {top};
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      for (Point point : std::exchange(points, {})) {
        for (const std::int64_t size : rungs_of(dims[axis], ratio)) {
          point[axis] = size;
          points.push_back(point);
        }
      }
    }
    return points;
  }
  return {top};
}

}  // namespace

absl::StatusOr<std::vector<DimPoint>> ladder_of(const Subject& subject,
                                                const std::vector<std::string>& dims,
                                                const std::vector<std::string>& shapes) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimRange> ranges, parse_dim_bindings(dims));
  MEMPLAN_RETURN_IF_ERROR(check_dim_ranges(ranges));
  MEMPLAN_ASSIGN_OR_RETURN(DimSpace space, DimSpace::create(subject.graph(), {ranges, shapes}));
  MEMPLAN_ASSIGN_OR_RETURN(const Study study, study_profile(subject, std::move(space), {}));
  const auto own_dims =
      absl::MakeConstSpan(study.space.independent()).first(study.space.first_data_dim());
  std::vector<DimPoint> points;
  std::set<std::vector<Dims>> seen;
  for (const Point& rung : grid_of(own_dims, study.witness.sizes)) {
    const std::optional<Point> valid = nearest_valid_point(study.algebra->region(), rung);
    const absl::StatusOr<DimPoint> point = study.space.point(valid.value_or(rung));
    if (point.ok() && seen.insert(point->input_dims).second && subject.inference().run(*point).ok())
      points.push_back(*point);
  }
  if (points.empty()) points.push_back(study.witness);
  return points;
}

}  // namespace memplan::execute
