#include "tools/report/occupancy.h"

#include <algorithm>
#include <map>
#include <numeric>

#include <absl/strings/str_cat.h>

#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"

namespace memplan::report {
namespace {

// For each tensor, one member of the set of tensors that share bytes with it.
std::vector<TensorId> sharing_roots(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  std::vector<TensorId> parents(schema.tensors.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&](TensorId id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
  };
  const auto join = [&](TensorId a, TensorId b) {
    if (a != kNoTensor && b != kNoTensor) parents[root_of(a)] = root_of(b);
  };
  for (TensorId id = 0; id < std::ssize(parents); ++id) join(id, profile.tensors[id].alias_of);
  for (std::size_t id = 0; id < schema.nodes.size(); ++id) {
    const NodeInfo& node = schema.nodes[id];
    for (const std::int64_t input : profile.nodes[id].inputs_in_place)
      join(node.inputs[input], node.outputs.empty() ? kNoTensor : node.outputs[0]);
  }
  for (TensorId id = 0; id < std::ssize(parents); ++id) parents[id] = root_of(id);
  return parents;
}

std::vector<Region> regions_of(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  std::vector<Region> regions;
  const std::vector<TensorId> roots = sharing_roots(schema, profile);
  std::vector<std::int64_t> region_of(roots.size(), -1);
  for (TensorId id = 0; id < std::ssize(roots); ++id) {
    const TensorSlot& slot = profile.tensors[id];
    if (slot.placement != Placement::kArena || slot.bytes == 0) continue;
    if (region_of[roots[id]] < 0) {
      region_of[roots[id]] = std::ssize(regions);
      regions.push_back({slot.offset, 0, slot.first_step, slot.last_step});
    }
    Region& region = regions[region_of[roots[id]]];
    const Bytes end = std::max(region.offset + region.bytes,
                               slot.offset + round_up(slot.bytes, schema.alignment));
    region.offset = std::min(region.offset, slot.offset);
    region.bytes = end - region.offset;
    region.first_step = std::min(region.first_step, slot.first_step);
    region.last_step = std::max(region.last_step, slot.last_step);
    region.tensors.push_back(id);
  }
  for (const StreamedWeight& weight : profile.streamed) {
    if (weight.is_gathered()) continue;
    regions.push_back({profile.window_offset() + weight.offset,
                       round_up(profile.tensors[weight.tensor].bytes, schema.alignment),
                       weight.fetch_step,
                       weight.last_step,
                       {weight.tensor}});
  }
  for (std::int64_t step = 0; step < std::ssize(profile.order); ++step) {
    const NodeSlot& node = profile.nodes[profile.order[step]];
    if (node.workspace_bytes > 0)
      regions.push_back(
          {node.workspace_offset, round_up(node.workspace_bytes, schema.alignment), step, step});
  }
  return regions;
}

Holder holder_at(const DeviceResolvedMemSchema& schema, const Profile& profile,
                 const Region& region, std::int64_t step) {
  if (region.tensors.empty())
    return {"workspace",
            "of " + describe_node(profile.order[step], schema.nodes[profile.order[step]]),
            region.bytes};
  const TensorId id = std::ranges::max(region.tensors, {}, [&](TensorId member) {
    const TensorSlot& slot = profile.tensors[member];
    return std::pair(slot.first_step <= step && step <= slot.last_step, slot.bytes);
  });
  const TensorSlot& slot = profile.tensors[id];
  std::string detail = describe_type(slot);
  if (slot.placement == Placement::kConstant)
    detail += ", a streamed weight";
  else if (schema.tensors[id].origin == TensorOrigin::kNodeOutput)
    absl::StrAppend(&detail, " from ", printable(schema.nodes[profile.order[slot.first_step]].op));
  if (region.tensors.size() > 1) absl::StrAppend(&detail, ", shared by ", region.tensors.size());
  return {schema.tensors[id].name, detail, region.bytes};
}

}  // namespace

std::string describe_type(const TensorSlot& slot) {
  return absl::StrCat(name_of(slot.dtype), slot.shape ? format_shape(*slot.shape) : "");
}

Occupancy occupancy_of(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  Occupancy occupancy{regions_of(schema, profile)};
  // Unsigned, since a plan that overlaps everything could pass 2^63.
  std::vector<std::uint64_t> change(std::max<std::size_t>(profile.order.size(), 1) + 1);
  for (const Region& region : occupancy.regions) {
    change[region.first_step] += region.bytes;
    change[region.last_step + 1] -= region.bytes;
  }
  std::partial_sum(change.begin(), change.end() - 1, std::back_inserter(occupancy.live_bytes));
  occupancy.peak_step =
      std::ranges::max_element(occupancy.live_bytes) - occupancy.live_bytes.begin();
  for (std::size_t i = 0; i < occupancy.regions.size(); ++i) {
    const Region& region = occupancy.regions[i];
    if (region.first_step > occupancy.peak_step || region.last_step < occupancy.peak_step) continue;
    occupancy.at_peak.emplace_back(holder_at(schema, profile, region, occupancy.peak_step)).region =
        i;
  }
  std::ranges::stable_sort(occupancy.at_peak, std::greater(), &Holder::bytes);
  return occupancy;
}

std::vector<std::pair<std::string, std::vector<TensorId>>> dynamic_by_cause(
    const Profile& profile) {
  std::vector<std::pair<std::string, std::vector<TensorId>>> groups;
  std::map<std::string, std::size_t> positions;
  for (TensorId id = 0; id < std::ssize(profile.tensors); ++id) {
    const TensorSlot& slot = profile.tensors[id];
    if (slot.placement != Placement::kDynamic) continue;
    const auto [position, is_new] = positions.try_emplace(slot.cause, groups.size());
    if (is_new) groups.emplace_back(slot.cause, std::vector<TensorId>());
    groups[position->second].second.push_back(id);
  }
  return groups;
}

}  // namespace memplan::report
