#include "schema/pack/strategies.h"

#include <algorithm>
#include <bit>
#include <random>
#include <tuple>

#include "schema/pack/exact_search.h"
#include "schema/pack/first_fit.h"
#include "schema/pack/skyline.h"

namespace memplan::packing {
namespace {

constexpr std::int64_t kMostConflictsForFirstFit = 4'000'000;
constexpr std::size_t kMostItemsForSearchAlone = 1000;
using Priorities = std::vector<double>;

// The standard distributions differ between libraries; results must not.
double uniform(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

enum class Ordering : std::uint8_t {
  kLongest,
  kLargestArea,
  kBusiestThenLongest,
  kBusiestThenArea
};

// Ranks scaled to (0, 1]. An item is as busy as the largest load that it meets.
Priorities priorities_by(const Instance& instance, Ordering ordering) {
  const bool busiest_first =
      ordering == Ordering::kBusiestThenLongest || ordering == Ordering::kBusiestThenArea;
  const bool by_area = ordering == Ordering::kLargestArea || ordering == Ordering::kBusiestThenArea;
  const std::vector<Bytes> peaks = peak_loads(instance);
  std::vector<std::tuple<Bytes, double, int, Bytes, Bytes, int>> keys;
  for (int i = 0; i < std::ssize(instance.items); ++i) {
    const Item& item = instance.items[i];
    const int length = item.end - item.begin;
    keys.emplace_back(busiest_first ? peaks[i] : 0,
                      by_area ? length * static_cast<double>(item.size) : 0, length, item.size,
                      peaks[i], -i);
  }
  std::ranges::sort(keys);
  Priorities priorities(keys.size());
  for (std::size_t rank = 0; rank < keys.size(); ++rank)
    priorities[-std::get<5>(keys[rank])] =
        static_cast<double>(rank + 1) / static_cast<double>(keys.size());
  return priorities;
}

// 1 1 2 1 1 2 4 ...: restart lengths that are never far from the best fixed length.
std::int64_t luby(std::uint64_t index) {
  while (!std::has_single_bit(index + 1)) index -= std::bit_floor(index) - 1;
  return static_cast<std::int64_t>(index + 1) / 2;
}

// Exact search, restarted often with the orderings in turn and ever new noise on them. One kind
// aims straight at the goal, with restarts that grow long enough for a proof. The other works down
// from the best packing in random steps.
class RestartedSearch final : public Strategy {
 public:
  RestartedSearch(const Instance& instance, bool aims_at_goal, std::uint64_t seed)
      : search_(instance), aims_at_goal_(aims_at_goal), random_(seed) {
    for (const Ordering ordering : {Ordering::kBusiestThenLongest, Ordering::kBusiestThenArea,
                                    Ordering::kLongest, Ordering::kLargestArea}) {
      orderings_.push_back(priorities_by(instance, ordering));
    }
  }

  std::int64_t take_turn(Incumbent& incumbent, std::int64_t allowance,
                         const Interrupt& interrupt) override {
    std::int64_t work = 0;
    while (work < allowance && incumbent.best.height > incumbent.goal() && !interrupt.is_due()) {
      Priorities priorities = orderings_[restarts_ % orderings_.size()];
      const double noise = restarts_ < orderings_.size() ? 0 : kMostNoise * uniform(random_);
      for (double& priority : priorities) priority += noise * uniform(random_);
      work += 4 * std::ssize(priorities);
      const double share = aims_at_goal_ ? 1 : kLargestStep * uniform(random_);
      const Bytes capacity = incumbent.best.height - 1 -
                             static_cast<Bytes>(share * static_cast<double>(incumbent.best.height -
                                                                            1 - incumbent.goal()));
      const std::int64_t length = luby(1 + restarts_ / orderings_.size());
      ++restarts_;
      const std::int64_t failures = aims_at_goal_
                                        ? kFailuresAtGoal * length
                                        : kFailuresOnTheWay * std::min<std::int64_t>(length, 2);
      const ExactSearch::Outcome outcome =
          search_.run(capacity, priorities, failures, interrupt, work);
      if (outcome == ExactSearch::Outcome::kFound) incumbent.best = search_.solution();
      if (outcome == ExactSearch::Outcome::kImpossible) incumbent.bound = capacity + 1;
      if (incumbent.enough > 0 && incumbent.bound > incumbent.enough) break;
    }
    return work;
  }

 private:
  static constexpr double kMostNoise = 0.2;
  static constexpr double kLargestStep = 0.3;  // Of the gap to the goal.
  static constexpr std::int64_t kFailuresAtGoal = 24;
  static constexpr std::int64_t kFailuresOnTheWay = 50;

  ExactSearch search_;
  bool aims_at_goal_;
  std::mt19937_64 random_;
  std::vector<Priorities> orderings_;
  std::uint64_t restarts_ = 0;
};

// Packs by skyline again and again, each time raising the priority of the items that ended up too
// high, by up to `push`. It scales to instances that search cannot get through once.
class SqueakyWheel final : public Strategy {
 public:
  SqueakyWheel(const Instance& instance, Ordering ordering, double push, std::uint64_t seed)
      : instance_(instance),
        packer_(instance),
        priorities_(priorities_by(instance, ordering)),
        push_(push),
        random_(seed) {}

  std::int64_t take_turn(Incumbent& incumbent, std::int64_t allowance,
                         const Interrupt& interrupt) override {
    std::int64_t work = 0;
    while (work < allowance && incumbent.best.height > incumbent.goal()) {
      Solution solution = packer_.pack(priorities_, interrupt, work);
      if (solution.offsets.empty() || interrupt.is_due()) break;
      const Bytes gap = std::min(solution.height, incumbent.best.height) - incumbent.goal();
      const Bytes too_high = incumbent.goal() + gap / 3;
      for (std::size_t i = 0; i < priorities_.size(); ++i) {
        if (solution.offsets[i] + instance_.items[i].size > too_high)
          priorities_[i] += push_ * uniform(random_);
      }
      if (solution.height < incumbent.best.height) incumbent.best = std::move(solution);
    }
    return work;
  }

 private:
  const Instance& instance_;
  SkylinePacker packer_;
  Priorities priorities_;
  double push_;
  std::mt19937_64 random_;
};

}  // namespace

Solution first_packing(const Instance& instance, const Interrupt& interrupt) {
  if (!SkylinePacker::can_handle(instance) ||
      count_conflicts(instance) <= kMostConflictsForFirstFit)
    return first_fit(instance, interrupt);
  std::int64_t work = 0;
  return SkylinePacker(instance).pack(priorities_by(instance, Ordering::kLongest), {}, work);
}

std::vector<std::unique_ptr<Strategy>> make_strategies(const Instance& instance) {
  std::vector<std::unique_ptr<Strategy>> strategies;
  if (ExactSearch::can_handle(instance)) {
    strategies.push_back(std::make_unique<RestartedSearch>(instance, /*aims_at_goal=*/true, 1));
    strategies.push_back(std::make_unique<RestartedSearch>(instance, /*aims_at_goal=*/false, 2));
  }
  if (SkylinePacker::can_handle(instance) &&
      (strategies.empty() || instance.items.size() > kMostItemsForSearchAlone)) {
    strategies.push_back(std::make_unique<SqueakyWheel>(instance, Ordering::kLongest, 0.02, 3));
    strategies.push_back(std::make_unique<SqueakyWheel>(instance, Ordering::kLargestArea, 0.02, 4));
    strategies.push_back(
        std::make_unique<SqueakyWheel>(instance, Ordering::kBusiestThenLongest, 0.1, 5));
  }
  return strategies;
}

}  // namespace memplan::packing
