// The order in which buffers are stacked comes from packing the top corner. Far from that corner,
// another part of the graph may be the peak, and the packer had no reason to keep that part low.
//
// So the profile is resolved on a grid of sizes. Where the stack is furthest above the live bytes,
// the buffers are packed again at those sizes, and the order of that packing is kept if it gains.
// Any order is safe, since resolving lets each buffer rest on those that it is live with.

#include "planner/assign/stacking_orders.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <memplan/pack.h>

#include "schema/base/errors.h"
#include "schema/plan/profile_resolver.h"

namespace memplan {
namespace {

constexpr int kMostOtherOrders = 3;  // Each adds to the time of resolving.
constexpr int kMostPackings = 6;
constexpr std::size_t kMostGridPoints = 81;
constexpr double kLeastStackGain = 1.03;
constexpr double kEffortOfAnOrder = 0.005;

using Sizes = std::vector<DimSize>;

// Each dim at its top, at its bottom, and at their geometric mean.
std::vector<Sizes> grid_of(const Profile& profile) {
  std::vector<Sizes> grid = {{}};
  for (const DimRange& dim : profile.dims) {
    if (!dim.expression.empty()) continue;
    const double mean = std::sqrt(static_cast<double>(std::max<std::int64_t>(dim.min, 1)) *
                                  static_cast<double>(dim.max));
    std::vector<std::int64_t> sizes = {
        dim.max, std::clamp<std::int64_t>(std::llround(mean), dim.min, dim.max), dim.min};
    sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
    if (grid.size() * sizes.size() > kMostGridPoints) sizes.resize(1);
    std::vector<Sizes> larger;
    for (const Sizes& point : grid) {
      for (const std::int64_t size : sizes) larger.emplace_back(point).push_back({dim.name, size});
    }
    grid = std::move(larger);
  }
  return grid;
}

// Takes the point whose stack is furthest above its live bytes out of the grid.
std::optional<ResolvedSizes> take_worst(const ProfileResolver& resolver, std::vector<Sizes>& grid) {
  std::optional<ResolvedSizes> worst;
  std::size_t worst_index = 0;
  double worst_ratio = kLeastStackGain;
  for (std::size_t index = 0; index < grid.size(); ++index) {
    absl::StatusOr<ResolvedSizes> sizes = resolver.resolve(grid[index]);
    if (!sizes.ok() || sizes->arena_bytes == 0) continue;
    const double ratio = static_cast<double>(sizes->arena_bytes) /
                         static_cast<double>(std::max<Bytes>(resolver.live_peak(*sizes), 1));
    if (ratio <= worst_ratio) continue;
    worst = *std::move(sizes);
    worst_index = index;
    worst_ratio = ratio;
  }
  if (worst) grid.erase(grid.begin() + static_cast<std::ptrdiff_t>(worst_index));
  return worst;
}

}  // namespace

absl::Status add_stacking_orders(const DeviceResolvedMemSchema& schema, Profile& profile) {
  internal::ProfileFormulas& formulas = *profile.formulas;
  std::vector<Sizes> grid = grid_of(profile);
  grid.erase(grid.begin());  // The top corner has been packed with far more effort.
  int orders = 0;
  for (int packings = 0; packings < kMostPackings && orders < kMostOtherOrders && !grid.empty();
       ++packings) {
    const std::optional<ResolvedSizes> sizes = take_worst(ProfileResolver(schema, profile), grid);
    if (!sizes) break;
    std::vector<Buffer> buffers;
    buffers.reserve(formulas.stack.size());
    for (const internal::StackedBuffer& stacked : formulas.stack) {
      buffers.push_back({stacked.first_step, stacked.last_step + 1,
                         sizes->buffer_bytes[buffers.size()], stacked.alignment});
    }
    MEMPLAN_ASSIGN_OR_RETURN(const Packing packing, pack(buffers, {.effort = kEffortOfAnOrder}));
    if (static_cast<double>(packing.height) * kLeastStackGain >
        static_cast<double>(sizes->arena_bytes))
      continue;
    std::vector<std::int32_t> order(buffers.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::int32_t buffer) {
      return std::pair(buffers[buffer].size > 0, packing.offsets[buffer]);
    });
    formulas.other_orders.insert(formulas.other_orders.end(), order.begin(), order.end());
    ++orders;
  }
  return absl::OkStatus();
}

}  // namespace memplan
