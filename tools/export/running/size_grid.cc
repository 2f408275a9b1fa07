#include "tools/export/running/size_grid.h"

#include <set>

#include "planner/model/dim_text.h"
#include "planner/shapes/symbolic_shapes.h"
#include "planner/symbolic/search.h"
#include "schema/base/errors.h"

namespace memplan::running {
namespace {

constexpr double kMostPoints = 200;
using Sizes = std::set<std::int64_t, std::greater<>>;

Sizes halvings_of(const DimRange& dim, std::int64_t ratio) {
  Sizes sizes = {dim.max};
  for (std::int64_t size = dim.max; size / ratio >= std::max<std::int64_t>(dim.min, 1);
       size = (size + ratio - 1) / ratio)
    sizes.insert((size + ratio - 1) / ratio);
  for (const std::int64_t special : {0, 1}) {
    if (dim.min <= special && special <= dim.max) sizes.insert(special);
  }
  return sizes;
}

// With many dims, the sizes are further apart, and in the end only the top is left.
std::vector<Point> grid_of(absl::Span<const DimRange> dims, const Point& top) {
  for (std::int64_t ratio = 2; ratio < std::int64_t{1} << 32; ratio *= 2) {
    double count = 1;
    for (const DimRange& dim : dims) count *= static_cast<double>(halvings_of(dim, ratio).size());
    if (count > kMostPoints) continue;
    std::vector<Point> points = {top};
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      for (Point point : std::exchange(points, {})) {
        for (const std::int64_t size : halvings_of(dims[axis], ratio)) {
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

absl::StatusOr<std::vector<DimPoint>> size_grid(const ShapeInference& inference,
                                                const std::vector<std::string>& dims,
                                                const std::vector<std::string>& shapes) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimRange> ranges, parse_dim_bindings(dims));
  MEMPLAN_RETURN_IF_ERROR(check_dim_ranges(ranges));
  MEMPLAN_ASSIGN_OR_RETURN(DimSpace space, DimSpace::create(inference.graph(), {ranges, shapes}));
  MEMPLAN_ASSIGN_OR_RETURN(const SymbolicShapes symbolic,
                           infer_symbolic_shapes(inference, std::move(space), {}));
  const auto own_dims =
      absl::MakeConstSpan(symbolic.space.independent()).first(symbolic.space.first_data_dim());
  std::vector<DimPoint> points;
  std::set<std::vector<Dims>> seen;
  for (const Point& grid_point : grid_of(own_dims, symbolic.witness.sizes)) {
    const std::optional<Point> valid = nearest_valid_point(symbolic.algebra->domain(), grid_point);
    const absl::StatusOr<DimPoint> point = symbolic.space.point(valid.value_or(grid_point));
    if (point.ok() && seen.insert(point->input_dims).second && inference.run(*point).ok())
      points.push_back(*point);
  }
  if (points.empty()) points.push_back(symbolic.witness);
  return points;
}

}  // namespace memplan::running
