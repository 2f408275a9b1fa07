// Chooses the order, the sharing and the offsets of one profile.
//
// For one set of features the phases run in turn: roles say which tensors are views and which could
// be overwritten, the scheduler orders the nodes, the layout groups tensors into buffers with
// lifetimes, and the packer gives those offsets. A feature can cost memory: a view of a large
// tensor keeps all of it alive. So every subset of the allowed features is tried, the largest
// first, and one whose lower bound cannot beat the best so far is dropped before it is scheduled.

#include "planner/assign/assignment.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "planner/assign/order/peak_bound.h"
#include "planner/assign/order/schedule.h"
#include "schema/base/errors.h"

namespace memplan {
namespace {

constexpr std::int64_t kScheduleWork = 1'000'000;
constexpr double kPackEffort = 0.03;

using FeatureMask = unsigned;
constexpr FeatureMask bit(Feature feature) { return 1U << static_cast<unsigned>(feature); }

// The allowed features that have something to work on in this graph.
FeatureMask effective_features(const Workload& workload, const FeatureSet& allowed) {
  FeatureMask mask = allowed.has(Feature::kReorder) ? bit(Feature::kReorder) : 0;
  if (allowed.has(Feature::kFold)) mask |= bit(Feature::kFold);
  for (std::size_t id = 0; id < workload.graph.nodes.size(); ++id) {
    const Node& node = workload.graph.nodes[id];
    const Opportunity& opportunity = workload.opportunities[id];
    const auto note = [&](Feature feature, bool is_possible) {
      mask |= is_possible && allowed.has(feature, node.op) ? bit(feature) : 0;
    };
    note(Feature::kViews,
         opportunity.is_no_op || opportunity.some_part_is_whole || only_relabels(node));
    note(Feature::kInplace, opportunity.overwritable_inputs != 0);
    note(Feature::kInplaceNorm, opportunity.overwritable_inputs != 0);
    note(Feature::kConcat, !opportunity.part_offsets.empty());
  }
  return mask;
}

FeatureSet restricted(const FeatureSet& allowed, FeatureMask mask) {
  FeatureSet subset;
  for (const auto& [feature, operators] : allowed.entries()) {
    if ((mask & bit(feature)) != 0) subset.set(feature, operators);
  }
  return subset;
}

// An order and buffers for exactly these features; nothing if its peak cannot be under `limit`.
std::optional<Assignment> lay_out_under(const Workload& workload, const FeatureSet& features,
                                        Bytes limit, std::int64_t work) {
  Assignment result{assign_roles(workload, features)};
  const Roles& roles = result.roles;
  if (!features.has(Feature::kReorder)) {
    result.layout = lay_out(workload, roles, workload.graph.file_order);
  } else {
    const bool merges_parts = roles.has_parts();
    const order::TaskGraph tasks = order::make_tasks(workload, roles, /*free_concat=*/false);
    const Bytes bound = work > 0 ? order::peak_bound(tasks, merges_parts) : 0;
    if (bound >= limit) return std::nullopt;
    const auto schedule_for = [&](const order::TaskGraph& graph) {
      return order::schedule(workload.graph, graph,
                             merges_parts && work > 0 ? order::peak_bound(graph, false) : bound,
                             work);
    };
    order::Schedule schedule = schedule_for(tasks);
    result.layout = lay_out(workload, roles, std::move(schedule.order));
    if (merges_parts && result.layout.peak > bound && work > 0) {
      Layout hopeful =
          lay_out(workload, roles,
                  schedule_for(order::make_tasks(workload, roles, /*free_concat=*/true)).order);
      if (hopeful.peak < result.layout.peak) result.layout = std::move(hopeful);
    }
    result.order_optimal = result.layout.peak <= bound || (schedule.is_optimal && !merges_parts);
  }
  return result.layout.peak < limit ? std::optional(std::move(result)) : std::nullopt;
}

// Guards every later sum against overflow.
absl::Status check_total_bytes(const Workload& workload) {
  Bytes total = 0;
  const auto fits = [&](Bytes bytes) {
    if (bytes > kMaxBytes) return false;
    total += round_up(std::max<Bytes>(bytes, 0), workload.untyped_alignment());
    return total <= kMaxBytes;
  };
  if (std::ranges::all_of(workload.shapes, fits, &TensorShape::bytes) &&
      std::ranges::all_of(workload.workspaces, fits))
    return absl::OkStatus();
  return invalid("size overflow: the tensors add up to over 2^60 bytes");
}

Packing stack_up(const Layout& layout) {
  Packing packing{.lower_bound = layout.peak};
  for (const Buffer& buffer : layout.buffers) {
    packing.offsets.push_back(round_up(packing.height, buffer.alignment));
    packing.height = packing.offsets.back() + buffer.size;
  }
  packing.optimal = packing.height == layout.peak;
  return packing;
}

}  // namespace

absl::StatusOr<Assignment> assign_buffers(const Workload& workload, const FeatureSet& allowed,
                                          bool reuse) {
  MEMPLAN_RETURN_IF_ERROR(check_total_bytes(workload));
  // Larger subsets come first and win ties, since they also save copies.
  const FeatureMask effective = effective_features(workload, allowed);
  std::vector<FeatureMask> subsets;
  for (FeatureMask mask = effective + 1; mask-- > 0;) {
    if ((mask & ~effective) == 0) subsets.push_back(mask);
  }
  std::ranges::stable_sort(subsets, std::greater(),
                           [](FeatureMask mask) { return std::popcount(mask); });

  std::optional<Assignment> best;
  for (const FeatureMask mask : subsets) {
    std::optional<Assignment> candidate =
        lay_out_under(workload, restricted(allowed, mask), best ? best->packing.height : INT64_MAX,
                      kScheduleWork);
    if (!candidate) continue;
    MEMPLAN_ASSIGN_OR_RETURN(candidate->packing,
                             reuse ? pack(candidate->layout.buffers, {.effort = kPackEffort})
                                   : stack_up(candidate->layout));
    if (!best || candidate->packing.height < best->packing.height) best = std::move(candidate);
  }
  return *std::move(best);
}

absl::StatusOr<Assignment> assign_buffers_quickly(const Workload& workload,
                                                  const FeatureSet& allowed) {
  MEMPLAN_RETURN_IF_ERROR(check_total_bytes(workload));
  Assignment assignment =
      *lay_out_under(workload, restricted(allowed, effective_features(workload, allowed)),
                     INT64_MAX, kScheduleWork);
  MEMPLAN_ASSIGN_OR_RETURN(assignment.packing,
                           pack(assignment.layout.buffers, {.effort = kPackEffort}));
  return assignment;
}

std::vector<PeakEstimate> estimate_features(const Workload& workload) {
  std::vector<PeakEstimate> estimates;
  const auto estimate = [&](std::string label, const FeatureSet& features) {
    const Assignment assignment = *lay_out_under(workload, features, INT64_MAX, /*work=*/0);
    estimates.push_back({std::move(label), assignment.layout.peak, assignment.roles.folded_bytes});
  };
  FeatureSet all = FeatureSet::all();
  for (const auto& entry : all.entries())
    estimate(std::string(name_of(entry.first)), {entry.first});
  estimate("all", all);
  bool has_gelu = false;
  for (const Node& node : workload.graph.nodes) {
    if (!sharing_of(node).rereads_input) continue;
    all.add_operator(Feature::kInplace, node.op);
    has_gelu = true;
  }
  if (has_gelu) estimate("all, Gelu in place", all);
  return estimates;
}

}  // namespace memplan
