// First fit by falling size. For each item, an interval index finds the placed items that are live
// with it. Their extents are sorted, and the item goes into the lowest gap that holds it: beside
// [0, 4) and [6, 9), an item of 2 goes to 4, and one of 3 to 9. The time follows the number of
// pairs that are live together.

#include "schema/pack/first_fit.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace memplan::packing {
namespace {

int items_before(const Instance& instance, int section) {
  return static_cast<int>(std::ranges::lower_bound(instance.items, section, {}, &Item::begin) -
                          instance.items.begin());
}

// An interval index: over the items in order of `begin`, the latest `end` of the placed ones.
class PlacedItems {
 public:
  explicit PlacedItems(std::size_t count)
      : leaves_(static_cast<int>(std::bit_ceil(count))), latest_end_(2L * leaves_) {}

  void insert(int item, int end) {
    for (int node = leaves_ + item; node > 0 && latest_end_[node] < end; node /= 2)
      latest_end_[node] = end;
  }

  // Visits the placed items among the first `count` that end after `section`.
  template <typename Visit>
  void for_each(int count, int section, const Visit& visit) const {
    descend(1, 0, leaves_, count, section, visit);
  }

 private:
  template <typename Visit>
  void descend(int node, int first, int width, int count, int section, const Visit& visit) const {
    if (first >= count || latest_end_[node] <= section) return;
    if (width == 1) return visit(first);
    descend(2 * node, first, width / 2, count, section, visit);
    descend(2 * node + 1, first + width / 2, width / 2, count, section, visit);
  }

  int leaves_;
  std::vector<int> latest_end_;
};

}  // namespace

std::int64_t count_conflicts(const Instance& instance) {
  std::int64_t count = 0;
  for (int i = 0; i < std::ssize(instance.items); ++i)
    count += items_before(instance, instance.items[i].end) - i - 1;
  return count;
}

Solution first_fit(const Instance& instance, const Interrupt& interrupt) {
  const std::vector<Item>& items = instance.items;
  std::vector<int> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](int i) { return std::pair(items[i].fixed < 0, -items[i].size); });

  Solution solution{std::vector<Bytes>(items.size()), 0};
  PlacedItems placed(items.size());
  std::vector<std::pair<Bytes, Bytes>> taken;
  for (const int index : order) {
    const Item& item = items[index];
    Bytes offset = item.offset_from(0);
    if (item.fixed < 0 && interrupt.is_due()) {
      offset = item.offset_from(solution.height);
    } else if (item.fixed < 0) {
      taken.clear();
      placed.for_each(items_before(instance, item.end), item.begin, [&](int other) {
        taken.emplace_back(solution.offsets[other], solution.offsets[other] + items[other].size);
      });
      std::ranges::sort(taken);
      for (const auto& [bottom, top] : taken) {
        if (offset + item.size <= bottom) break;
        if (top > offset) offset = item.offset_from(top);
      }
    }
    solution.offsets[index] = offset;
    solution.height = std::max(solution.height, offset + item.size);
    placed.insert(index, item.end);
  }
  return solution;
}

}  // namespace memplan::packing
