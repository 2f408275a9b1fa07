// Visits sample points at which the model is valid. Many models are valid only at multiples of a
// stride, so a sample that fails moves to a point near it: first to one that the formulas'
// conditions allow, and then by the strides that probing down from the witness shows.

#include "planner/shapes/valid_points.h"

#include "schema/base/errors.h"

namespace memplan {
namespace {

// Products of 2 and one of 3, 5 and 7, as strides and window sizes are.
constexpr std::array<std::int64_t, 28> kLikelyStrides = {
    1,  2,  3,  4,  5,  6,  7,  8,  10,  12,  14,  16,  20,  24,
    28, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 224, 256, 512};

class PointWalk {
 public:
  PointWalk(const ShapeInference& inference, const SymbolicShapes& symbolic,
            const PointVisitor& visit)
      : inference_(inference),
        symbolic_(symbolic),
        domain_(symbolic.algebra->domain()),
        visit_(visit) {}

  std::int64_t visited() const { return visited_; }

  // Returns whether the point is valid.
  absl::StatusOr<bool> try_point(const Point& sizes) {
    if (const auto known = tried_.find(sizes); known != tried_.end()) return known->second;
    bool& is_valid = tried_[sizes];
    const absl::StatusOr<DimPoint> point = symbolic_.space.point(sizes);
    if (!point.ok() || domain_.broken_condition(sizes, /*limits_only=*/true) != nullptr)
      return false;
    const absl::StatusOr<Shapes> shapes = inference_.run(*point);
    if (absl::IsOutOfRange(shapes.status())) return false;
    MEMPLAN_RETURN_IF_ERROR(shapes.status());
    MEMPLAN_RETURN_IF_ERROR(visit_(*point, *shapes));
    ++visited_;
    is_valid = true;
    return true;
  }

  // First where the formulas' conditions point, then, if those miss something, by strides.
  absl::Status try_near(const Point& sizes) {
    const Point near = nearest_valid_point(domain_, sizes).value_or(sizes);
    MEMPLAN_ASSIGN_OR_RETURN(const bool is_valid, try_point(near));
    if (is_valid) return absl::OkStatus();
    if (strides_.empty()) MEMPLAN_RETURN_IF_ERROR(find_strides());
    Point snapped = near;
    for (std::size_t i = 0; i < strides_.size(); ++i)
      snapped[i] += (domain_.witness()[i] - near[i]) % strides_[i];
    return try_point(snapped).status();
  }

 private:
  // For each dim, the shortest step down from the witness that leads to a valid point.
  absl::Status find_strides() {
    strides_.assign(symbolic_.space.first_data_dim(), 1);
    for (std::size_t i = 0; i < strides_.size(); ++i) {
      for (const std::int64_t stride : kLikelyStrides) {
        Point point = domain_.witness();
        point[i] -= stride;
        if (point[i] < domain_.box()[i].low) break;
        MEMPLAN_ASSIGN_OR_RETURN(const bool is_valid, try_point(point));
        if (!is_valid) continue;
        strides_[i] = stride;
        break;
      }
    }
    return absl::OkStatus();
  }

  const ShapeInference& inference_;
  const SymbolicShapes& symbolic_;
  const Domain& domain_;
  const PointVisitor& visit_;
  std::map<Point, bool> tried_;
  std::vector<std::int64_t> strides_;
  std::int64_t visited_ = 0;
};

}  // namespace

absl::StatusOr<PointsSeen> for_each_valid_point(const ShapeInference& inference,
                                                const SymbolicShapes& symbolic, Sampling sampling,
                                                const PointVisitor& visit) {
  if (symbolic.has_one_point()) {
    MEMPLAN_RETURN_IF_ERROR(visit(symbolic.witness, symbolic.shapes));
    return PointsSeen{1, true};
  }
  const Samples samples = sample_ranges(symbolic.space.independent(), symbolic.cost, sampling);
  PointWalk walk(inference, symbolic, visit);
  MEMPLAN_RETURN_IF_ERROR(walk.try_point(symbolic.witness.sizes).status());
  for (const Point& sample : samples.points) {
    MEMPLAN_ASSIGN_OR_RETURN(const bool is_valid, walk.try_point(sample));
    if (!is_valid && !samples.is_exhaustive) MEMPLAN_RETURN_IF_ERROR(walk.try_near(sample));
  }
  return PointsSeen{walk.visited(), samples.is_exhaustive};
}

}  // namespace memplan
