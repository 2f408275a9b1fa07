#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <vector>

#include <memplan/pack.h>

namespace memplan::packing {

inline constexpr Bytes kUnplaceable = Bytes{1} << 61;

// A buffer over the sections [begin, end), with sizes in the instance's units.
struct Item {
  int begin = 0;
  int end = 0;
  Bytes size = 0;
  Bytes alignment = 1;
  Bytes fixed = -1;
  std::size_t buffer = 0;

  // The lowest offset at or above `floor` that the item may take.
  Bytes offset_from(Bytes floor) const {
    if (fixed >= 0) return floor <= fixed ? fixed : kUnplaceable;
    return alignment == 1 ? floor : (floor + alignment - 1) / alignment * alignment;
  }
};

// Time is cut into sections, one for each maximal set of buffers that are live together.
struct Instance {
  std::vector<Item> items;  // By `begin`; equal items are neighbours.
  std::vector<Bytes> load;  // Live units by section.
  Bytes unit = 1;           // In bytes. Divides every size, alignment and fixed offset.
  Bytes bound = 0;

  int sections() const { return static_cast<int>(load.size()); }
};

// Leaves out buffers that take no room.
Instance make_instance(absl::Span<const Buffer> buffers);

// The largest load that each item meets.
std::vector<Bytes> peak_loads(const Instance& instance);

struct Solution {
  std::vector<Bytes> offsets;  // By item.
  Bytes height = kUnplaceable;
};

// Tells long loops when to give up.
struct Interrupt {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  const std::atomic<bool>* cancel = nullptr;

  bool is_due() const {
    return (cancel != nullptr && *cancel) ||
           (deadline && std::chrono::steady_clock::now() >= *deadline);
  }
};

}  // namespace memplan::packing
