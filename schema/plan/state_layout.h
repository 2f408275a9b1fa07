#pragma once

#include <vector>

#include <memplan/schema.h>

namespace memplan {

// State is kept in slots. An output that is not written in place takes a spare slot of its size,
// and its input's slot becomes the spare once that has been read for the last time. So nothing is
// copied, and there are only as many spares as pairs are ever half done at once.
struct StateLayout {
  struct Group {
    Bytes slot_bytes = 0;  // Padded.
    std::int64_t pairs = 0;
    std::int64_t spares = 0;
  };

  std::vector<Group> groups;
  std::vector<std::size_t> group_of;  // For each pair.
  Bytes bytes = 0;                    // At most kMaxBytes.
};

// Serves every profile of a valid schema.
StateLayout state_layout(const DeviceResolvedMemSchema& schema);

struct SlotMove {
  std::size_t pair = 0;
  bool is_taking = false;  // The output takes a slot; otherwise the input gives its own up.
};

// In the order that a run makes them.
std::vector<SlotMove> slot_moves(const Profile& profile);

}  // namespace memplan
