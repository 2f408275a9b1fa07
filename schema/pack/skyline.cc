// A greedy packing in about n log n, for instances that search cannot get through.
//
// The skyline is the height that is taken in each section. Into its lowest stretch goes the item of
// highest priority whose life lies within that stretch, which a k-d tree over (begin, end) finds. A
// stretch that holds no item is raised to its lower neighbour: 4, 0, 0, 6 becomes 4, 4, 4, 6. Some
// priorities give an optimal packing, so the caller tries many.

#include "schema/pack/skyline.h"

#include <algorithm>
#include <limits>
#include <queue>

namespace memplan::packing {
namespace {

constexpr std::ptrdiff_t kMostFixedItems = 512;
constexpr double kNoPriority = -std::numeric_limits<double>::infinity();

// Stretches of equal height, linked through arrays indexed by their first section.
class Skyline {
 public:
  explicit Skyline(int sections)
      : sections_(sections),
        end_(sections + 1),
        previous_(sections + 1),
        height_(sections + 1, -1) {
    link(0, sections, 0);
  }

  // The first section of the lowest stretch.
  int lowest() {
    while (height_[queue_.top().second] != queue_.top().first) queue_.pop();
    return queue_.top().second;
  }
  int end(int stretch) const { return end_[stretch]; }
  Bytes height(int stretch) const { return height_[stretch]; }

  Bytes lower_neighbour(int stretch) const {
    return std::min(stretch > 0 ? height_[previous_[stretch]] : kUnplaceable,
                    end_[stretch] < sections_ ? height_[end_[stretch]] : kUnplaceable);
  }

  // Raises [begin, end), which lies within `stretch`.
  void raise(int stretch, int begin, int end, Bytes height) {
    if (end < end_[stretch]) link(end, end_[stretch], height_[stretch]);
    if (begin > stretch) {
      end_[stretch] = begin;
      previous_[begin] = stretch;
    }
    // It merges with neighbours of the same height.
    if (end < sections_ && height_[end] == height) {
      height_[end] = -1;
      end = end_[end];
    }
    if (begin > 0 && height_[previous_[begin]] == height) {
      height_[begin] = -1;
      begin = previous_[begin];
    }
    link(begin, end, height);
  }

 private:
  void link(int begin, int end, Bytes height) {
    end_[begin] = end;
    previous_[end] = begin;
    if (height_[begin] != height) queue_.emplace(height, begin);
    height_[begin] = height;
  }

  int sections_;
  std::vector<int> end_;
  std::vector<int> previous_;
  std::vector<Bytes> height_;  // -1 where no stretch starts.
  std::priority_queue<std::pair<Bytes, int>, std::vector<std::pair<Bytes, int>>, std::greater<>>
      queue_;
};

}  // namespace

bool SkylinePacker::can_handle(const Instance& instance) {
  return std::ranges::count_if(instance.items, [](const Item& item) { return item.fixed >= 0; }) <=
         kMostFixedItems;
}

SkylinePacker::SkylinePacker(const Instance& instance) : instance_(instance) {
  for (int i = 0; i < std::ssize(instance.items); ++i) {
    const Item& item = instance.items[i];
    if (item.fixed >= 0) {
      fixed_.push_back(i);
    } else {
      tree_.push_back({i, item.begin, item.end, item.begin, item.end});
    }
  }
  std::ranges::stable_sort(fixed_, {}, [&](int i) { return instance.items[i].fixed; });
  build(0, static_cast<int>(tree_.size()), false);
}

void SkylinePacker::build(int low, int high, bool by_end) {
  if (low >= high) return;
  const int middle = (low + high) / 2;
  std::ranges::nth_element(
      tree_.begin() + low, tree_.begin() + middle, tree_.begin() + high, {},
      [&](const Entry& entry) { return std::pair(by_end ? entry.end : entry.begin, entry.item); });
  Entry& root = tree_[middle];
  for (int i = low; i < high; ++i) {
    root.max_begin = std::max(root.max_begin, tree_[i].begin);
    root.min_end = std::min(root.min_end, tree_[i].end);
  }
  build(low, middle, !by_end);
  build(middle + 1, high, !by_end);
}

double SkylinePacker::best_in(int low, int high) const {
  return low < high ? tree_[(low + high) / 2].best : kNoPriority;
}

void SkylinePacker::refresh(int low, int high) {
  const int middle = (low + high) / 2;
  tree_[middle].best =
      std::max({tree_[middle].priority, best_in(low, middle), best_in(middle + 1, high)});
}

void SkylinePacker::refresh_all(int low, int high) {
  if (low >= high) return;
  refresh_all(low, (low + high) / 2);
  refresh_all((low + high) / 2 + 1, high);
  refresh(low, high);
}

void SkylinePacker::remove(int position, int low, int high) {
  const int middle = (low + high) / 2;
  if (position == middle) tree_[middle].priority = kNoPriority;
  if (position < middle) remove(position, low, middle);
  if (position > middle) remove(position, middle + 1, high);
  refresh(low, high);
}

void SkylinePacker::find(int low, int high, Query& query) const {
  if (low >= high) return;
  const int middle = (low + high) / 2;
  const Entry& root = tree_[middle];
  ++query.visits;
  if (root.best <= query.priority || root.max_begin < query.begin || root.min_end > query.end)
    return;
  if (root.priority > query.priority && root.begin >= query.begin && root.end <= query.end) {
    query.found = middle;
    query.priority = root.priority;
  }
  const bool left_first = best_in(low, middle) >= best_in(middle + 1, high);
  left_first ? find(low, middle, query) : find(middle + 1, high, query);
  left_first ? find(middle + 1, high, query) : find(low, middle, query);
}

Bytes SkylinePacker::offset_clear_of_fixed(const Item& item, Bytes floor) const {
  Bytes offset = item.offset_from(floor);
  for (const int index : fixed_) {
    const Item& other = instance_.items[index];
    if (other.fixed >= offset + item.size) break;
    if (other.begin < item.end && item.begin < other.end && other.fixed + other.size > offset)
      offset = item.offset_from(other.fixed + other.size);
  }
  return offset;
}

Solution SkylinePacker::pack(const std::vector<double>& priorities, const Interrupt& interrupt,
                             std::int64_t& work) {
  const int count = static_cast<int>(tree_.size());
  for (Entry& entry : tree_) entry.priority = priorities[entry.item];
  refresh_all(0, count);
  Solution solution{std::vector<Bytes>(instance_.items.size()), 0};
  for (const int index : fixed_) {
    const Item& item = instance_.items[index];
    solution.offsets[index] = item.fixed;
    solution.height = std::max(solution.height, item.fixed + item.size);
  }
  work += count * std::ssize(fixed_);
  Skyline skyline(instance_.sections());
  for (int placed = 0; placed < count;) {
    const int stretch = skyline.lowest();
    Query query{.begin = stretch, .end = skyline.end(stretch), .priority = kNoPriority};
    find(0, count, query);
    work += 4 * query.visits + 100;
    if (query.found < 0) {
      skyline.raise(stretch, stretch, query.end, skyline.lower_neighbour(stretch));
      continue;
    }
    remove(query.found, 0, count);
    const Item& item = instance_.items[tree_[query.found].item];
    const Bytes offset = offset_clear_of_fixed(item, skyline.height(stretch));
    solution.offsets[tree_[query.found].item] = offset;
    skyline.raise(stretch, item.begin, item.end, offset + item.size);
    solution.height = std::max(solution.height, offset + item.size);
    ++placed;
    if (placed % 1024 == 0 && interrupt.is_due()) return {};
  }
  return solution;
}

}  // namespace memplan::packing
