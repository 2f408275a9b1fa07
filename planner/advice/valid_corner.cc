#include "planner/advice/valid_corner.h"

#include <algorithm>
#include <set>

#include "planner/model/dim_text.h"
#include "schema/plan/describe.h"

// A top corner is invalid for one of three usual reasons: a size is no multiple of a stride, it is
// beyond a table such as that of the positions, or two dims must agree. So this tries the corner
// with its sizes rounded down, with one dim lowered to another's top, and with dims halved until
// the model is valid and then raised again by bisection. The largest valid one wins.
namespace memplan {
namespace {

constexpr std::int64_t kMostStepsDown = 16;
constexpr std::array<std::int64_t, 13> kStrides = {2,  3,  4,  7,   8,   14, 16,
                                                   28, 32, 64, 128, 224, 256};

double volume_of(const Point& point) {
  double volume = 1;
  for (const std::int64_t size : point) volume *= static_cast<double>(size) + 1;
  return volume;
}

class CornerSearch {
 public:
  CornerSearch(const ShapeInference& inference, const DimSpace& space)
      : inference_(inference),
        space_(space),
        top_(space.top_corner()),
        count_(space.first_data_dim()) {}

  std::optional<Point> run() {
    for (std::size_t axis = 0; axis < count_; ++axis) lower_one(axis);
    for (const std::int64_t stride : kStrides) {
      Point point = top_;
      for (std::size_t axis = 0; axis < count_; ++axis)
        point[axis] = top_[axis] >= stride ? top_[axis] / stride * stride : top_[axis];
      try_point(point);
    }
    if (!best_) halve_all();
    return best_;
  }

 private:
  // A point that is no larger than the best counts as valid, which is all that a search needs.
  bool try_point(const Point& point) {
    if (best_ && volume_of(point) <= volume_of(*best_)) return true;
    const absl::StatusOr<DimPoint> sizes = space_.point(point);
    if (!invalid_.insert(point).second || !sizes.ok() || !inference_.run(*sizes).ok()) return false;
    best_ = point;
    return true;
  }

  bool try_size(Point point, std::size_t axis, std::int64_t size) {
    point[axis] = size;
    return size >= 1 && size <= top_[axis] && try_point(point);
  }

  void raise(const Point& point, std::size_t axis, std::int64_t valid, std::int64_t invalid) {
    while (invalid - valid > 1) {
      const std::int64_t middle = valid + (invalid - valid) / 2;
      if (try_size(point, axis, middle)) {
        valid = middle;
      } else {
        invalid = middle;
      }
    }
  }

  void lower_one(std::size_t axis) {
    const std::int64_t top = top_[axis];
    for (std::int64_t step = 1; step <= kMostStepsDown; ++step) try_size(top_, axis, top - step);
    for (const std::int64_t stride : kStrides) try_size(top_, axis, top / stride * stride);
    for (std::size_t other = 0; other < count_; ++other) try_size(top_, axis, top_[other]);
    for (std::int64_t size = top / 2; size >= 1; size /= 2) {
      if (try_size(top_, axis, size)) return raise(top_, axis, size, std::min(2 * size + 1, top));
    }
  }

  void halve_all() {
    for (Point point = top_; !try_point(point);) {
      const Point before = point;
      for (std::size_t axis = 0; axis < count_; ++axis) point[axis] -= point[axis] / 2;
      if (point == before) return;
    }
    for (std::size_t axis = 0; axis < count_; ++axis)
      raise(Point(*best_), axis, (*best_)[axis], top_[axis] + 1);
  }

  const ShapeInference& inference_;
  const DimSpace& space_;
  const Point top_;
  const std::size_t count_;
  std::set<Point> invalid_;
  std::optional<Point> best_;
};

}  // namespace

std::string suggest_valid_corner(const ShapeInference& inference, const DimSpace& space) {
  const std::optional<Point> corner = CornerSearch(inference, space).run();
  std::string flags;
  for (std::size_t axis = 0; corner && axis < space.first_data_dim(); ++axis) {
    const DimRange& dim = space.independent()[axis];
    const std::int64_t top = (*corner)[axis];
    if (top == dim.max) continue;
    flags += " --dim " + shell_word(format_dims({{dim.name, std::min(dim.min, top), top}}));
  }
  return flags.empty() ? "" : "\n  the top of the ranges must be valid, and it is with" + flags;
}

}  // namespace memplan
