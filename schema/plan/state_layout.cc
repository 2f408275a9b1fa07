#include "schema/plan/state_layout.h"

#include <algorithm>

#include "schema/plan/arithmetic.h"

namespace memplan {

std::vector<SlotMove> slot_moves(const Profile& profile) {
  std::vector<SlotMove> moves;
  for (std::size_t pair = 0; pair < profile.states.size(); ++pair) {
    if (!profile.states[pair].is_in_place) moves.insert(moves.end(), {{pair, true}, {pair, false}});
  }
  // Within a step, the outputs are written while the inputs are still read.
  std::ranges::stable_sort(moves, {}, [&](const SlotMove& move) {
    const StatePair& pair = profile.states[move.pair];
    return std::pair(move.is_taking ? profile.tensors[pair.output].first_step : pair.last_read_step,
                     !move.is_taking);
  });
  return moves;
}

StateLayout state_layout(const DeviceResolvedMemSchema& schema) {
  StateLayout layout;
  for (const StatePair& pair : schema.profiles.front().states) {
    Bytes bytes = 0;
    for (const Profile& profile : schema.profiles)
      bytes =
          std::max({bytes, profile.tensors[pair.input].bytes, profile.tensors[pair.output].bytes});
    bytes = round_up(bytes, std::max(schema.alignment, kElementAlignment));
    auto group = std::ranges::find(layout.groups, bytes, &StateLayout::Group::slot_bytes);
    if (group == layout.groups.end()) group = layout.groups.insert(group, {bytes});
    ++group->pairs;
    layout.group_of.push_back(group - layout.groups.begin());
  }
  for (const Profile& profile : schema.profiles) {
    std::vector<std::int64_t> taken(layout.groups.size());
    for (const SlotMove& move : slot_moves(profile)) {
      const std::size_t group = layout.group_of[move.pair];
      taken[group] += move.is_taking ? 1 : -1;
      layout.groups[group].spares = std::max(layout.groups[group].spares, taken[group]);
    }
  }
  for (const StateLayout::Group& group : layout.groups) {
    for (std::int64_t slot = 0; slot < group.pairs + group.spares; ++slot)
      layout.bytes = std::min(layout.bytes + group.slot_bytes, kMaxBytes);
  }
  return layout;
}

}  // namespace memplan
