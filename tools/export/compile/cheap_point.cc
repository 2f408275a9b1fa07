// Halves all the dims that can be halved, until a run is cheap. What grows with those dims then
// falls by a power of two, which tells its degree. A dim stays within the sizes that a split is
// made for.
#include "tools/export/compile/cheap_point.h"

#include <cmath>

#include <memplan/resolve.h>

namespace memplan::compiling {
namespace {

constexpr int kMostHalvings = 12;
constexpr std::int64_t kStride = 32;  // An image often must keep its remainder by this.

std::int64_t halved(std::int64_t size, int times) {
  const std::int64_t smaller = size >> times;
  return smaller < 2 * kStride ? smaller : smaller / kStride * kStride + size % kStride;
}

std::vector<std::string> dims_to_halve(const SourceModel& source_model, const DimPoint& top,
                                       int times) {
  const std::vector<DimRange>& near = source_model.near_focus.dims;
  std::vector<std::string> names;
  for (const DimRange& dim : source_model.plan.profiles.front().dims) {
    if (!dim.expression.empty() || (source_model.has_rows() && dim.name == source_model.rows.dim))
      continue;
    const std::int64_t size = top.values.at(dim.name);
    const auto split_for = std::ranges::find(near, dim.name, &DimRange::name);
    if (halved(size, times + 1) >= std::max<std::int64_t>(dim.min, 1) &&
        (split_for == near.end() || halved(size, times) >= split_for->min))
      names.push_back(dim.name);
  }
  return names;
}

struct Shrunk {
  DimValues values;
  double factor = 1;
};

Shrunk shrink(const DimPoint& top, const std::vector<std::string>& dims, int times) {
  Shrunk made{top.values};
  for (const std::string& name : dims) {
    const std::int64_t size = std::exchange(made.values[name], halved(top.values.at(name), times));
    made.factor *= std::pow(static_cast<double>(size) / static_cast<double>(made.values[name]),
                            1.0 / static_cast<double>(dims.size()));
  }
  return made;
}

// With its inputs and outputs.
Bytes bytes_to_run(const ResolvedPlan& plan) {
  Bytes bytes = plan.arena_bytes();
  const std::vector<TensorSlot>& slots = plan.ranged_profile().tensors;
  for (TensorId id = 0; id < std::ssize(slots); ++id) {
    if (slots[id].placement == Placement::kExternal && slots[id].sharing == Sharing::kNone)
      bytes += plan.tensor(id).value_or(ResolvedTensor()).bytes;
  }
  return bytes;
}

}  // namespace

CheapPoint cheap_point(const SourceModel& source_model, const DeviceResolvedMemSchema& plan,
                       const DimPoint& top) {
  const absl::StatusOr<Resolver> resolver = Resolver::create(plan);
  if (!resolver.ok() || plan.profiles.size() > 1) return {top};
  const auto resolve_at = [&](const DimValues& values) {
    return resolver->resolve(sizes_at({.values = values}, source_model.plan));
  };
  const absl::StatusOr<ResolvedPlan> at_top = resolve_at(top.values);
  if (!at_top.ok()) return {top};

  int best = 0;
  ResolvedPlan at_best = *at_top;
  for (int times = 1; times <= kMostHalvings && bytes_to_run(at_best) > kCheapBytes; ++times) {
    const auto own = resolve_at(shrink(top, dims_to_halve(source_model, top, times), times).values);
    if (!own.ok() || bytes_to_run(*own) >= bytes_to_run(at_best)) continue;
    best = times;
    at_best = *own;
  }
  const bool is_cheap = bytes_to_run(at_best) <= kCheapBytes;
  if (best == 0) return {top, is_cheap};
  const std::vector<std::string> dims = dims_to_halve(source_model, top, best);
  const Shrunk cheap = shrink(top, dims, best);
  const Shrunk further = shrink(top, dims, best + 1);
  const std::optional<DimPoint> point = source_model.point_at(cheap.values);
  if (!point) return {top};
  const auto arena_of = [](const ResolvedPlan& own) {
    return static_cast<double>(own.arena_bytes() + 1);
  };
  return {*point,
          is_cheap,
          cheap.factor,
          arena_of(at_best) / arena_of(*at_top),
          source_model.point_at(further.values),
          further.factor};
}

}  // namespace memplan::compiling
