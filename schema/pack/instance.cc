#include "schema/pack/instance.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "schema/pack/range_max.h"

namespace memplan::packing {
namespace {

// An alignment that divides the unit is met by any offset; the unit must divide the others.
Bytes common_unit(absl::Span<const Buffer> buffers, const std::vector<Item>& items) {
  Bytes unit = 0;
  for (const Item& item : items)
    unit = std::gcd(unit, std::gcd(item.size, buffers[item.buffer].offset.value_or(0)));
  for (Bytes before = -1; before != unit;) {
    before = unit;
    for (const Item& item : items)
      unit = unit % item.alignment == 0 ? unit : std::gcd(unit, item.alignment);
  }
  return std::max<Bytes>(unit, 1);
}

}  // namespace

Instance make_instance(absl::Span<const Buffer> buffers) {
  Instance instance;
  std::vector<std::tuple<std::int64_t, bool, int>> events;  // Time, whether it starts, item.
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Buffer& buffer = buffers[i];
    if (buffer.size == 0 || buffer.lower == buffer.upper) continue;
    events.emplace_back(buffer.lower, true, instance.items.size());
    events.emplace_back(buffer.upper, false, instance.items.size());
    instance.items.push_back({0, 0, buffer.size, buffer.alignment, buffer.offset.value_or(-1), i});
  }
  instance.unit = common_unit(buffers, instance.items);
  for (Item& item : instance.items) {
    item.size /= instance.unit;
    item.alignment = std::max<Bytes>(item.alignment / instance.unit, 1);
    if (item.fixed < 0) continue;
    item.fixed /= instance.unit;
    instance.bound = std::max(instance.bound, item.fixed + item.size);
  }

  std::ranges::sort(events);
  Bytes live = 0;
  bool is_growing = false;
  for (const auto& [time, starts, index] : events) {
    Item& item = instance.items[index];
    if (is_growing && !starts) instance.load.push_back(live);
    is_growing = starts;
    if (starts) item.begin = instance.sections();
    if (!starts) item.end = instance.sections();
    live += starts ? item.size : -item.size;
    instance.bound = std::max(instance.bound, live);
  }
  std::ranges::sort(instance.items, {}, [](const Item& item) {
    return std::tuple(item.begin, -item.end, -item.size, item.alignment, item.fixed, item.buffer);
  });
  return instance;
}

std::vector<Bytes> peak_loads(const Instance& instance) {
  const RangeMax loads(instance.load);
  std::vector<Bytes> peaks;
  peaks.reserve(instance.items.size());
  for (const Item& item : instance.items) peaks.push_back(loads.over(item.begin, item.end));
  return peaks;
}

}  // namespace memplan::packing
