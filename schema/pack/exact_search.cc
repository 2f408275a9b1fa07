// A complete search for a packing under a capacity, bottom-up over the skyline.
//
// It picks a section in a valley and branches on which item rests on the floor there, or that
// none does. The rules that cut the search short:
//
//   Overflow       A section fails when the lowest place that any of its unplaced items can take,
//                  plus all their sizes, is over the capacity.
//   Buried item    A branch fails when the skyline rises over a fixed item's offset.
//   Wasted hole    A valley is never given up while an item would fit in it.
//   Equal items    Of identical items, only the first unplaced one is tried.
//   Independence   Parts that no unplaced item joins are solved apart.
//   Backjumping    A failure names the sections it depends on, and other choices are not retried.
//
// A failure also makes its section likelier to be picked after a restart.
//
// For example, let the skyline be at 4, 0, 0 and 6 over four sections. The middle two are a valley.
// The search tries each unplaced item that lies within them and covers the chosen section at offset
// 0, and last the case that the section stays empty there.

#include "schema/pack/exact_search.h"

#include <tuple>

namespace memplan::packing {
namespace {

constexpr Level kPlaced = Level::above_wall();
constexpr Level kWall = Level::wall();
constexpr std::int64_t kMostTableEntries = 4'000'000;
constexpr int kMaxDepth = 4000;  // Keeps the recursion within a thread's stack.

// These steer the search and never decide its answer.
constexpr double kWeightDecay = 0.7;      // At each restart.
constexpr double kOptionsPerSlack = 20;   // Slack of a whole capacity counts as this many choices.
constexpr double kForcedOptions = 0.001;  // Puts a section with only one way to go first.
// For each side of a valley that an item meets, and again if it ends level.
constexpr double kFitBonus = 0.1;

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
  work_ = 0;
  next_interrupt_check_ = 0;
  for (double& weight : weight_) weight *= kWeightDecay;
  const bool is_found = capacity >= instance_.bound && solve({0, instance_.sections()});
  undo({});
  work += work_;
  if (is_found) return Outcome::kFound;
  return failures_left_ < 0 ? Outcome::kGaveUp : Outcome::kImpossible;
}

Solution ExactSearch::solution() const {
  Solution solution{offsets_, 0};
  for (std::size_t i = 0; i < items_.size(); ++i)
    solution.height = std::max(solution.height, offsets_[i] + items_[i].size);
  return solution;
}

void ExactSearch::undo(Mark mark) {
  level_trail_.undo_to(mark.levels);
  count_trail_.undo_to(mark.counts);
}

// A dead end that depends on the sections of `conflict` alone. Returns false.
bool ExactSearch::fail(Range conflict) {
  conflict_ = conflict;
  --failures_left_;
  return false;
}

ExactSearch::Range ExactSearch::with_neighbours(Range range) const {
  return {std::max(range.begin - 1, 0), std::min(range.end + 1, instance_.sections())};
}

// The independence rule. The part likeliest to fail comes first.
absl::InlinedVector<ExactSearch::Part, 2> ExactSearch::independent_parts(Range range) const {
  absl::InlinedVector<Part, 2> parts;
  for (int section = range.begin; section < range.end; ++section) {
    if (remaining_[section] == 0) continue;
    if (crossing_[section] == 0) parts.push_back({{section, section}});
    parts.back().weight = std::max(parts.back().weight, weight_[section]);
    parts.back().end = section + 1;
  }
  if (parts.size() > 1)
    std::ranges::sort(parts, {},
                      [](const Part& part) { return std::pair(-part.weight, part.begin); });
  return parts;
}

bool ExactSearch::solve(Range range) {
  if (work_ >= next_interrupt_check_) {
    next_interrupt_check_ = work_ + 100'000;
    if (interrupt_->is_due()) failures_left_ = -1;
  }
  if (depth_ >= kMaxDepth) failures_left_ = -1;
  if (failures_left_ < 0) return false;
  work_ += 2L * (range.end - range.begin) + 50;
  ++depth_;
  const bool is_solved = std::ranges::all_of(
      independent_parts(range), [&](const Part& part) { return solve_connected(part); });
  --depth_;
  return is_solved;
}

bool ExactSearch::solve_connected(Range range) {
  absl::InlinedVector<Range, 4> given_up;
  while (true) {
    const Choice choice = choose(range);
    if (choice.section >= 0) {
      if (branch(range, choice)) return true;
      break;
    }
    given_up.push_back(choice.valley);
    if (!give_up_valley(choice.valley)) break;
  }
  // A failure that touches a valley given up on the way also depends on that valley's sides.
  for (auto valley = given_up.rbegin(); valley != given_up.rend(); ++valley) {
    if (valley->overlaps(conflict_)) conflict_.include(with_neighbours(*valley));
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

// The equal items rule.
bool ExactSearch::waits_for_an_equal_item(int item) const {
  return repeats_previous_[item] && floor_[item - 1] != kPlaced;
}

bool ExactSearch::is_candidate(int item, Level level) const {
  return floor_[item] == level && !waits_for_an_equal_item(item);
}

// Returns false if no item can rest in the valley.
bool ExactSearch::score_sections(const Valley& valley, Choice& best) {
  if (valley.level.is_closed()) return false;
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
    const Bytes slack = capacity_ - valley.level.height() - remaining_[section];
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
    const Level top = Level::open_at(valley.level.height() + item.size);
    double fit = 0;
    if (item.begin == valley.begin) fit += top == valley.left ? 2 * kFitBonus : kFitBonus;
    if (item.end == valley.end) fit += top == valley.right ? 2 * kFitBonus : kFitBonus;
    if (item.offset_from(valley.level.height()) > valley.level.height()) fit -= 1;
    ranked.emplace_back(-fit - (*priorities_)[index], index);
  }
  std::ranges::sort(ranked);
  absl::InlinedVector<int, 16> order;
  for (const auto& entry : ranked) order.push_back(entry.second);
  return order;
}

bool ExactSearch::branch(Range range, const Choice& choice) {
  const Mark mark{level_trail_.size(), count_trail_.size()};
  Range reason = with_neighbours(choice.valley);
  // The backjumping rule: a failure that does not depend on this choice recurs in its other
  // branches.
  const auto jumps_back = [&](Range touched) {
    return failures_left_ < 0 || !touched.overlaps(conflict_);
  };
  work_ += std::ssize(covering_[choice.section]);
  for (const int item : candidates(choice)) {
    if (place(item, choice.valley.level) && solve(range)) return true;
    undo(mark);
    if (jumps_back({items_[item].begin, items_[item].end})) return false;
    reason.include(conflict_);
  }
  const Range section{choice.section, choice.section + 1};
  if (lift(section, choice.valley.level.closed()) && solve(range)) return true;
  undo(mark);
  if (!jumps_back(section)) conflict_.include(reason);
  return false;
}

// The wasted hole rule: a packing with the item in the hole is at least as good, and another branch
// finds it.
bool ExactSearch::wastes_a_hole(const Valley& valley, Level side) const {
  if (side == kWall) return true;
  for (int index = first_from_[valley.begin]; index < first_from_[valley.end]; ++index) {
    if (floor_[index] != valley.level) continue;
    const Item& item = items_[index];
    if (item.offset_from(valley.level.height()) + item.size <= side.height()) return true;
  }
  return false;
}

// Nothing rests in the valley, so it is lost up to its lower side.
bool ExactSearch::give_up_valley(const Valley& valley) {
  const Level side = std::min(valley.left, valley.right);
  if (wastes_a_hole(valley, side)) return fail(with_neighbours(valley));
  return lift(valley, side);
}

bool ExactSearch::place(int index, Level level) {
  const Item& item = items_[index];
  offsets_[index] = item.offset_from(level.height());
  if (offsets_[index] > capacity_ - item.size) return fail({item.begin, item.end});
  level_trail_.set(floor_[index], kPlaced);
  for (int section = item.begin; section < item.end; ++section) {
    count_trail_.set(remaining_[section], remaining_[section] - item.size);
    if (section > item.begin) count_trail_.set(crossing_[section], crossing_[section] - 1);
  }
  return lift({item.begin, item.end}, Level::open_at(offsets_[index] + item.size));
}

bool ExactSearch::lift(Range range, Level level) {
  for (int section = range.begin; section < range.end; ++section)
    level_trail_.set(level_[section], level);
  Range affected = range;
  bool buries_a_fixed_item = false;
  const auto lift_item = [&](int index) {
    if (floor_[index] >= level) return;
    const Item& item = items_[index];
    level_trail_.set(floor_[index], level);
    affected.include({item.begin, item.end});
    buries_a_fixed_item |= item.fixed >= 0 && item.fixed < level.lowest_offset();
  };
  for (const int index : covering_[range.begin]) lift_item(index);
  for (int index = first_from_[range.begin + 1]; index < first_from_[range.end]; ++index)
    lift_item(index);
  work_ += std::ssize(covering_[range.begin]) + first_from_[range.end] - first_from_[range.begin] +
           8L * (range.end - range.begin) + 2L * (affected.end - affected.begin);
  if (buries_a_fixed_item) {
    weight_[range.begin] += 1;
    return fail(range);
  }
  for (int section = affected.begin; section < affected.end; ++section) {
    if (has_room(section)) continue;
    weight_[section] += 1;
    return fail(explain_overflow(section));
  }
  return true;
}

// The overflow rule.
bool ExactSearch::has_room(int section) {
  const Level highest = Level::open_at(capacity_ - remaining_[section]);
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
ExactSearch::Range ExactSearch::explain_overflow(int section) {
  const Level highest = Level::open_at(capacity_ - remaining_[section]);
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
  const bool either_will_do = !needs_left && !needs_right;
  if (either_will_do) {
    needs_left = section - left < right - section;
    needs_right = !needs_left;
  }
  work_ += right - left + std::ssize(covering_[section]);
  const int first = needs_left ? left : section;
  const int last = needs_right ? right : section;
  return {first, last + 1};
}

}  // namespace memplan::packing
