// A plan does not say which axis is the batch, so this goes by what a batch is: every tensor of the
// state has it, and it leads some other input. That is the input's first axis, or the second of a
// sequence such as [steps, batch, features].
//
// With x[steps, batch, 8] and h[2, batch, 4], that leaves axis 1 of h. If the batch has the one
// size 2, it cannot be told from the two directions, so both axes are possible.

#include "runtime/state/batch_axes.h"

#include <algorithm>
#include <functional>

#include "runtime/arena/bind_dims.h"
#include "runtime/state/operator_facts.h"

namespace memplan::internal {
namespace {

// An axis in each profile: its dim if that has a range, and its largest size.
using Extent = std::vector<std::pair<const DimRange*, std::int64_t>>;

std::vector<Extent> extents_of(const DeviceResolvedMemSchema& schema, TensorId id) {
  std::vector<Extent> extents;
  for (const Profile& profile : schema.profiles) {
    const std::vector<std::int64_t> shape =
        profile.tensors[id].shape.value_or(std::vector<std::int64_t>());
    extents.resize(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      extents[axis].emplace_back(dim_of_axis(profile, id, axis), shape[axis]);
  }
  return extents;
}

bool can_vary(const Extent& extent) {
  return std::ranges::any_of(
      extent, [&](const auto& own) { return own.first != nullptr || own != extent.front(); });
}

// With an empty one in the place of the tokens'.
std::vector<Extent> extents_beside_tokens(const DeviceResolvedMemSchema& schema, std::size_t pair) {
  std::vector<Extent> extents = extents_of(schema, schema.profiles.front().states[pair].input);
  for (const Profile& profile : schema.profiles) {
    if (const std::int64_t axis = profile.states[pair].token_axis; axis != kNoAxis)
      extents.at(axis).clear();
  }
  return extents;
}

struct LeadingAxes {
  std::vector<Extent> first;
  std::vector<Extent> all;
};

LeadingAxes leading_axes_of_inputs(const DeviceResolvedMemSchema& schema) {
  const std::vector<StatePair>& states = schema.profiles.front().states;
  LeadingAxes leading;
  for (TensorId id = 0; id < std::ssize(schema.tensors); ++id) {
    if (schema.tensors[id].origin != TensorOrigin::kGraphInput ||
        std::ranges::count(states, id, &StatePair::input) > 0)
      continue;
    const std::vector<Extent> extents = extents_of(schema, id);
    if (extents.empty()) continue;
    leading.first.push_back(extents[0]);
    leading.all.push_back(extents[0]);
    if (extents.size() > 2) leading.all.push_back(extents[1]);
  }
  return leading;
}

bool is_cache_with_batch_first(const DeviceResolvedMemSchema& schema, const StatePair& pair) {
  return std::ranges::any_of(schema.nodes, [&](const NodeInfo& node) {
    return std::ranges::count(node.outputs, pair.output) > 0 &&
           std::ranges::count(kWithBatchFirst, node.op) > 0;
  });
}

}  // namespace

std::vector<std::vector<std::size_t>> possible_batch_axes(const DeviceResolvedMemSchema& schema) {
  const std::vector<StatePair>& states = schema.profiles.front().states;
  std::vector<std::vector<Extent>> extents;
  extents.reserve(states.size());
  for (std::size_t pair = 0; pair < states.size(); ++pair)
    extents.push_back(extents_beside_tokens(schema, pair));
  LeadingAxes leading = leading_axes_of_inputs(schema);
  for (const std::vector<Extent>& own : extents) {
    const auto is_lacking = [&](const Extent& extent) {
      return std::ranges::count(own, extent) == 0;
    };
    std::erase_if(leading.first, is_lacking);
    std::erase_if(leading.all, is_lacking);
  }
  // An axis with a range is the likelier batch, unless an input starts with a rival of several
  // rows.
  const bool has_fixed_rival = std::ranges::any_of(leading.first, [](const Extent& extent) {
    return !can_vary(extent) && extent.front().second > 1;
  });
  const bool has_varying = std::ranges::any_of(leading.all, can_vary);
  if (has_varying && !has_fixed_rival) {
    if (std::ranges::any_of(leading.first, can_vary)) leading.all = leading.first;
    std::erase_if(leading.all, std::not_fn(can_vary));
  }

  std::vector<std::vector<std::size_t>> possible(states.size());
  for (std::size_t pair = 0; pair < states.size(); ++pair) {
    if (is_cache_with_batch_first(schema, states[pair])) {
      possible[pair] = {0};
      continue;
    }
    for (std::size_t axis = 0; axis < extents[pair].size(); ++axis) {
      const Extent& extent = extents[pair][axis];
      // Exporters often give the batch of each input a dim of its own.
      const bool may_be_untied = !has_varying && can_vary(extent);
      if (may_be_untied || std::ranges::count(leading.all, extent) > 0)
        possible[pair].push_back(axis);
    }
  }
  return possible;
}

}  // namespace memplan::internal
