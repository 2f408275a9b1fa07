#include "planner/model/sampling.h"

#include <algorithm>
#include <bit>
#include <random>
#include <set>

namespace memplan {
namespace {

using Point = std::vector<std::int64_t>;

struct Allowance {
  std::int64_t evaluations;  // Of nodes.
  std::int64_t fewest_points;
  std::int64_t most_points;
};
constexpr Allowance kSpotCheck = {40'000, 8, 256};
constexpr Allowance kThorough = {400'000, 64, 4096};  // About a second.
constexpr std::size_t kMostRangesForAllCorners = 8;
constexpr std::int64_t kNearEnd = 8;

class Sampler {
 public:
  explicit Sampler(const std::vector<DimRange>& ranges) : ranges_(ranges) {
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      top_.push_back(ranges[i].max);
      bottom_.push_back(ranges[i].min);
      if (ranges[i].min < ranges[i].max) varying_.push_back(i);
    }
    add(top_);
    add(bottom_);
  }

  bool has_at_most(std::int64_t limit) const {
    for (const std::size_t i : varying_) limit /= width(i);
    return limit > 0;
  }

  void add_all() {
    for (Point point = bottom_; point != top_; add(point)) {
      for (const std::size_t i : varying_) {
        if (++point[i] <= top_[i]) break;
        point[i] = bottom_[i];
      }
    }
  }

  void add_corners(std::int64_t affordable) {
    if (varying_.size() > kMostRangesForAllCorners) {
      const std::size_t stride = 1 + 2 * varying_.size() / affordable;
      for (std::size_t n = 0; n < varying_.size(); n += stride) {
        const std::size_t i = varying_[n];
        add_moved(top_, i, bottom_[i]);
        add_moved(bottom_, i, top_[i]);
      }
      return;
    }
    for (unsigned corner = 0; corner < 1U << varying_.size(); ++corner) {
      Point point = top_;
      for (std::size_t bit = 0; bit < varying_.size(); ++bit) {
        if ((corner >> bit & 1) != 0) point[varying_[bit]] = bottom_[varying_[bit]];
      }
      add(point);
    }
  }

  // Padding to a multiple peaks just under the top, broadcasting and negative slices just over the
  // bottom, and tiling around powers of two. The other dims stay large, where tensors are.
  void add_edges() {
    if (varying_.size() > kMostRangesForAllCorners) return;
    for (const std::size_t i : varying_) {
      for (std::int64_t distance = 1; distance < kNearEnd; ++distance)
        add_moved(top_, i, top_[i] - distance);
      add_moved(top_, i, bottom_[i] + 1);
      add_moved(top_, i, bottom_[i] + 2);
      const auto power = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(top_[i] - 1));
      add_moved(top_, i, power);
      add_moved(top_, i, power + 1);
    }
  }

  void add_spread(std::int64_t count) {
    std::mt19937_64 random(1);
    for (std::int64_t n = 0; n < count; ++n) {
      Point point = top_;
      for (const std::size_t i : varying_)
        point[i] = bottom_[i] + static_cast<std::int64_t>(random() % width(i));
      // Every other point moves one dim only.
      const std::size_t axis = varying_[n / 2 % varying_.size()];
      if (n % 2 == 0) {
        add(point);
      } else {
        add_moved(top_, axis, point[axis]);
      }
    }
  }

  std::vector<Point> take() { return std::move(points_); }

 private:
  std::int64_t width(std::size_t i) const { return ranges_[i].max - ranges_[i].min + 1; }

  void add(const Point& point) {
    if (seen_.insert(point).second) points_.push_back(point);
  }

  void add_moved(Point point, std::size_t i, std::int64_t size) {
    point[i] = std::clamp(size, bottom_[i], top_[i]);
    add(point);
  }

  const std::vector<DimRange>& ranges_;
  std::vector<std::size_t> varying_;
  Point top_;
  Point bottom_;
  std::vector<Point> points_;
  std::set<Point> seen_;
};

}  // namespace

Samples sample_ranges(const std::vector<DimRange>& ranges, std::int64_t cost, Sampling sampling) {
  const Allowance allowance = sampling == Sampling::kThorough ? kThorough : kSpotCheck;
  const std::int64_t affordable = std::clamp(allowance.evaluations / (cost + 1),
                                             allowance.fewest_points, allowance.most_points);
  Sampler sampler(ranges);
  const bool is_exhaustive = sampler.has_at_most(affordable);
  if (is_exhaustive) {
    sampler.add_all();
  } else {
    sampler.add_corners(affordable);
    sampler.add_edges();
    sampler.add_spread(affordable / 4);
  }
  return {sampler.take(), is_exhaustive};
}

}  // namespace memplan
