#include "planner/pack/exact_search.h"

#include <algorithm>
#include <tuple>

namespace memplan::packing {
namespace {

constexpr std::int64_t kPlaced = INT64_MAX;
constexpr std::int64_t kWall = INT64_MAX - 1;
constexpr std::int64_t kMostTableEntries = 4'000'000;
constexpr int kMaxDepth = 4000;  // Keeps the recursion within a thread's stack.

// These steer the search and never decide its answer.
constexpr double kWeightDecay = 0.7;      // At each restart.
constexpr double kOptionsPerSlack = 20;   // Slack of a whole capacity counts as this many choices.
constexpr double kForcedOptions = 0.001;  // Puts a section with only one way to go first.
// For each side of a valley that an item meets, and again if it ends level.
constexpr double kFitBonus = 0.1;

Bytes lowest_height(std::int64_t level) { return (level + 1) / 2; }

}  // namespace

bool ExactSearch::can_handle(const Instance& instance) {
  std::int64_t entries = 0;
  for (const Item& item : instance.items) entries += item.end - item.begin;
  return entries <= kMostTableEntries && std::ssize(instance.items) <= 4L * kMaxDepth;
}

ExactSearch::ExactSearch(const Instance& instance)
    : instance_(instance),
      items_(instance.items),
      covering_(instance.sections()),
      first_from_(instance.sections() + 1),
      repeats_previous_(items_.size()),
      level_(instance.sections()),
      remaining_(instance.load),
      crossing_(instance.sections() + 1),
      floor_(items_.size()),
      offsets_(items_.size()),
      weight_(instance.sections()),
      count_change_(instance.sections() + 1) {
  const auto identity = [](const Item& item) {
    return std::tie(item.begin, item.end, item.size, item.alignment, item.fixed);
  };
  for (int index = 0; index < std::ssize(items_); ++index) {
    const Item& item = items_[index];
    for (int section = item.begin; section < item.end; ++section) {
      covering_[section].push_back(index);
      if (section > item.begin) ++crossing_[section];
    }
    first_from_[item.begin + 1] = index + 1;
    repeats_previous_[index] = index > 0 && identity(item) == identity(items_[index - 1]);
  }
  for (int section = 0; section < instance.sections(); ++section) {
    first_from_[section + 1] = std::max(first_from_[section + 1], first_from_[section]);
    witness_.push_back(covering_[section].front());
  }
}

ExactSearch::Outcome ExactSearch::run(Bytes capacity, const std::vector<double>& priorities,
                                      std::int64_t failures, const Interrupt& interrupt,
                                      std::int64_t& work) {
  capacity_ = capacity;
  priorities_ = &priorities;
  interrupt_ = &interrupt;
  failures_left_ = failures;
  work_ = next_interrupt_check_ = 0;
  for (double& weight : weight_) weight *= kWeightDecay;
  const bool is_found = capacity >= instance_.bound && solve({0, instance_.sections()});
  undo(0);
  work += work_;
  return is_found ? Outcome::kFound : failures_left_ < 0 ? Outcome::kGaveUp : Outcome::kImpossible;
}

Solution ExactSearch::solution() const {
  Solution solution{offsets_, 0};
  for (std::size_t i = 0; i < items_.size(); ++i)
    solution.height = std::max(solution.height, offsets_[i] + items_[i].size);
  return solution;
}

void ExactSearch::set(std::int64_t& cell, std::int64_t value) {
  trail_.emplace_back(&cell, std::exchange(cell, value));
}

void ExactSearch::undo(std::size_t trail_size) {
  for (; trail_.size() > trail_size; trail_.pop_back()) *trail_.back().first = trail_.back().second;
}

ExactSearch::Range ExactSearch::with_neighbours(Range range) const {
  return {std::max(range.begin - 1, 0), std::min(range.end + 1, instance_.sections())};
}

// Parts that no unplaced item joins are independent; the one likeliest to fail goes first.
bool ExactSearch::solve(Range range) {
  if (work_ >= next_interrupt_check_) {
    next_interrupt_check_ = work_ + 100'000;
    if (interrupt_->is_due()) failures_left_ = -1;
  }
  if (depth_ >= kMaxDepth) failures_left_ = -1;
  if (failures_left_ < 0) return false;
  work_ += 2L * (range.end - range.begin) + 50;
  absl::InlinedVector<std::pair<double, Range>, 2> parts;
  for (int section = range.begin; section < range.end; ++section) {
    if (remaining_[section] == 0) continue;
    if (crossing_[section] == 0) parts.push_back({0, {section, section}});
    parts.back().first = std::max(parts.back().first, weight_[section]);
    parts.back().second.end = section + 1;
  }
  if (parts.size() > 1)
    std::ranges::sort(parts, {},
                      [](const auto& part) { return std::pair(-part.first, part.second.begin); });
  ++depth_;
  const bool is_solved =
      std::ranges::all_of(parts, [&](const auto& part) { return solve_connected(part.second); });
  --depth_;
  return is_solved;
}

bool ExactSearch::solve_connected(Range range) {
  absl::InlinedVector<Range, 4> filled;
  Choice choice = choose(range);
  bool is_open = true;
  for (; is_open && choice.section < 0; choice = is_open ? choose(range) : choice) {
    filled.push_back(choice.valley);
    is_open = fill_valley(choice.valley);
  }
  if (is_open && branch(range, choice)) return true;
  for (auto valley = filled.rbegin(); valley != filled.rend(); ++valley) {
    if (valley->end <= conflict_.begin || conflict_.end <= valley->begin) continue;
    const Range reason = with_neighbours(*valley);
    conflict_ = {std::min(conflict_.begin, reason.begin), std::max(conflict_.end, reason.end)};
  }
  return false;
}

ExactSearch::Choice ExactSearch::choose(Range range) {
  Choice best;
  for (int begin = range.begin, end = begin; begin < range.end; begin = end) {
    while (end < range.end && level_[end] == level_[begin]) ++end;
    const Valley valley{{begin, end},
                        level_[begin],
                        begin > range.begin ? level_[begin - 1] : kWall,
                        end < range.end ? level_[end] : kWall};
    if (valley.left < valley.level || valley.right < valley.level) continue;
    if (!score_sections(valley, best)) return {valley};
  }
  return best;
}

bool ExactSearch::is_candidate(int item, Level level) const {
  return floor_[item] == level && (!repeats_previous_[item] || floor_[item - 1] == kPlaced);
}

// Returns false if no item can rest in the valley.
bool ExactSearch::score_sections(const Valley& valley, Choice& best) {
  if (valley.level % 2 == 1) return false;
  work_ += first_from_[valley.end] - first_from_[valley.begin] + 3L * (valley.end - valley.begin);
  bool has_candidate = false;
  for (int item = first_from_[valley.begin]; item < first_from_[valley.end]; ++item) {
    if (!is_candidate(item, valley.level)) continue;
    has_candidate = true;
    ++count_change_[items_[item].begin];
    --count_change_[items_[item].end];
  }
  int count = 0;
  const double scale = 1.0 / static_cast<double>(capacity_);
  for (int section = valley.begin; section < valley.end; ++section) {
    count += std::exchange(count_change_[section], 0);
    if (count == 0) continue;
    const Bytes slack = capacity_ - valley.level / 2 - remaining_[section];
    double options =
        slack > 0 ? count + 1 + kOptionsPerSlack * static_cast<double>(slack) * scale : count;
    if (count == 1 && slack == 0) options = kForcedOptions;
    const double score = (1 + weight_[section]) / options;
    if (score > best.score) best = {valley, section, score};
  }
  count_change_[valley.end] = 0;
  return has_candidate;
}

absl::InlinedVector<int, 16> ExactSearch::candidates(const Choice& choice) const {
  const Valley& valley = choice.valley;
  absl::InlinedVector<std::pair<double, int>, 16> ranked;
  for (const int index : covering_[choice.section]) {
    if (!is_candidate(index, valley.level)) continue;
    const Item& item = items_[index];
    const Level top = valley.level + 2 * item.size;
    double fit = 0;
    if (item.begin == valley.begin) fit += top == valley.left ? 2 * kFitBonus : kFitBonus;
    if (item.end == valley.end) fit += top == valley.right ? 2 * kFitBonus : kFitBonus;
    if (item.offset_from(valley.level / 2) > valley.level / 2) fit -= 1;
    ranked.emplace_back(-fit - (*priorities_)[index], index);
  }
  std::ranges::sort(ranked);
  absl::InlinedVector<int, 16> order;
  for (const auto& entry : ranked) order.push_back(entry.second);
  return order;
}

bool ExactSearch::branch(Range range, const Choice& choice) {
  const std::size_t mark = trail_.size();
  Range reason = with_neighbours(choice.valley);
  // After a failure: whether the other branches are still worth trying.
  const auto goes_on = [&](Range touched) {
    undo(mark);
    if (failures_left_ < 0 || touched.end <= conflict_.begin || conflict_.end <= touched.begin)
      return false;
    reason = {std::min(reason.begin, conflict_.begin), std::max(reason.end, conflict_.end)};
    return true;
  };
  work_ += std::ssize(covering_[choice.section]);
  for (const int item : candidates(choice)) {
    if (place(item, choice.valley.level) && solve(range)) return true;
    if (!goes_on({items_[item].begin, items_[item].end})) return false;
  }
  const Range section{choice.section, choice.section + 1};
  if (lift(section, choice.valley.level + 1) && solve(range)) return true;
  if (goes_on(section)) conflict_ = reason;
  return false;
}

// Nothing rests in the valley, so it is lost up to its lower side. If an item would fit in that
// hole, a packing with the item there is at least as good, and another branch finds it.
bool ExactSearch::fill_valley(const Valley& valley) {
  const Level side = std::min(valley.left, valley.right);
  bool is_wasteful = side == kWall;
  for (int index = first_from_[valley.begin]; !is_wasteful && index < first_from_[valley.end];
       ++index) {
    is_wasteful = floor_[index] == valley.level &&
                  items_[index].offset_from(valley.level / 2) + items_[index].size <= side / 2;
  }
  if (!is_wasteful) return lift(valley, side);
  conflict_ = with_neighbours(valley);
  --failures_left_;
  return false;
}

bool ExactSearch::place(int index, Level level) {
  const Item& item = items_[index];
  offsets_[index] = item.offset_from(level / 2);
  if (offsets_[index] > capacity_ - item.size) {
    conflict_ = {item.begin, item.end};
    --failures_left_;
    return false;
  }
  set(floor_[index], kPlaced);
  for (int section = item.begin; section < item.end; ++section) {
    set(remaining_[section], remaining_[section] - item.size);
    if (section > item.begin) set(crossing_[section], crossing_[section] - 1);
  }
  return lift({item.begin, item.end}, 2 * (offsets_[index] + item.size));
}

bool ExactSearch::lift(Range range, Level level) {
  for (int section = range.begin; section < range.end; ++section) set(level_[section], level);
  Range affected = range;
  bool is_fixed_buried = false;
  const auto lift_item = [&](int index) {
    if (floor_[index] >= level) return;
    const Item& item = items_[index];
    set(floor_[index], level);
    affected = {std::min(affected.begin, item.begin), std::max(affected.end, item.end)};
    is_fixed_buried |= item.fixed >= 0 && item.fixed < lowest_height(level);
  };
  for (const int index : covering_[range.begin]) lift_item(index);
  for (int index = first_from_[range.begin + 1]; index < first_from_[range.end]; ++index)
    lift_item(index);
  work_ += std::ssize(covering_[range.begin]) + first_from_[range.end] - first_from_[range.begin] +
           8L * (range.end - range.begin) + 2L * (affected.end - affected.begin);
  if (is_fixed_buried) {
    conflict_ = range;
    weight_[range.begin] += 1;
    --failures_left_;
    return false;
  }
  for (int section = affected.begin; section < affected.end; ++section) {
    if (has_room(section)) continue;
    explain_overflow(section);
    weight_[section] += 1;
    --failures_left_;
    return false;
  }
  return true;
}

bool ExactSearch::has_room(int section) {
  const Level highest = 2 * (capacity_ - remaining_[section]);
  if (floor_[witness_[section]] <= highest || remaining_[section] == 0) return true;
  for (const int index : covering_[section]) {
    ++work_;
    if (floor_[index] > highest) continue;
    witness_[section] = index;
    return true;
  }
  return false;
}

// The smallest range around `section` that holds, for each of its items, a level that is too high.
void ExactSearch::explain_overflow(int section) {
  const Level highest = 2 * (capacity_ - remaining_[section]);
  int left = section;
  int right = section;
  while (left >= 0 && level_[left] <= highest) --left;
  while (right < instance_.sections() && level_[right] <= highest) ++right;
  bool needs_left = false;
  bool needs_right = false;
  for (const int index : covering_[section]) {
    if (floor_[index] == kPlaced) continue;
    needs_left |= items_[index].end <= right;
    needs_right |= items_[index].begin > left;
  }
  if (!needs_left && !needs_right)
    (section - left < right - section ? needs_left : needs_right) = true;
  conflict_ = {needs_left ? left : section, (needs_right ? right : section) + 1};
  work_ += right - left + std::ssize(covering_[section]);
}

}  // namespace memplan::packing
