#include "planner/pack/strategies.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <tuple>

#include "planner/pack/exact_search.h"
#include "planner/pack/first_fit.h"
#include "planner/pack/range_max.h"
#include "planner/pack/skyline.h"
#include "planner/pack/tune.h"

namespace memplan::packing {
namespace {

constexpr std::int64_t kMostConflictsForFirstFit = 4'000'000;
using Priorities = std::vector<double>;

// The standard distributions differ between libraries; results must not.
double uniform(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

// Ranks scaled to (0, 1], highest key first.
template <typename Key>
Priorities rank_by(const Instance& instance, const Key& key) {
  std::vector<std::pair<decltype(key(0)), int>> keyed;
  for (int i = 0; i < std::ssize(instance.items); ++i) keyed.emplace_back(key(i), -i);
  std::ranges::sort(keyed);
  Priorities priorities(keyed.size());
  for (std::size_t rank = 0; rank < keyed.size(); ++rank) priorities[-keyed[rank].second] = static_cast<double>(rank + 1) / static_cast<double>(keyed.size());
  return priorities;
}

Priorities ordering(const Instance& instance, int kind) {
  const std::vector<Bytes> peaks = peak_loads(instance);
  return rank_by(instance, [&](int i) {
    const Item& item = instance.items[i];
    const auto width = static_cast<double>(item.end - item.begin);
    const auto size = static_cast<double>(item.size);
    const auto peak = static_cast<double>(peaks[i]);
    switch (kind) {
      case 0: return std::tuple(width, size, peak);
      case 1: return std::tuple(peak, width, size);
      case 2: return std::tuple(width * size, width, peak);
      case 3: return std::tuple(peak, width * size, width);
      default: return std::tuple(size, width, peak);
    }
  });
}

// 1 1 2 1 1 2 4 ...: restart lengths that are never far from the best fixed length.
std::int64_t luby(std::uint64_t index) {
  while (!std::has_single_bit(index + 1)) index -= std::bit_floor(index) - 1;
  return static_cast<std::int64_t>(index + 1) / 2;
}

class RestartedSearch final : public Strategy {
 public:
  RestartedSearch(const Instance& instance, bool aims_at_goal, std::uint64_t seed)
      : search_(instance, seed), aims_at_goal_(aims_at_goal), random_(seed) {
    for (int kind = 0; kind < 5; ++kind) if ((int(TUNE(KINDS, 15)) >> kind) & 1) orderings_.push_back(ordering(instance, kind));
  }

  std::int64_t take_turn(Standing& standing, std::int64_t allowance, const Interrupt& interrupt) override {
    std::int64_t work = 0;
    while (work < allowance && standing.best.height > standing.goal() && !interrupt.is_due()) {
      Priorities priorities = orderings_[restarts_ % orderings_.size()];
      const double noise = restarts_ < orderings_.size() ? 0 : TUNE(NOISE, 0.3) * uniform(random_);
      for (double& priority : priorities) priority += noise * uniform(random_);
      work += 4 * std::ssize(priorities);
      const double share = aims_at_goal_ ? 1 : TUNE(STEP, 0.3) * uniform(random_);
      const Bytes capacity = standing.best.height - 1 - static_cast<Bytes>(share * static_cast<double>(standing.best.height - 1 - standing.goal()));
      const std::int64_t failures = std::int64_t(TUNE(FAILS, 50)) * std::min<std::int64_t>(luby(1 + restarts_++ / orderings_.size()), TUNE(LUBYMAX, 1e9));
      const ExactSearch::Outcome outcome = search_.run(capacity, priorities, failures, interrupt, work);
      if (outcome == ExactSearch::Outcome::kFound) standing.best = search_.solution();
      if (outcome == ExactSearch::Outcome::kImpossible) standing.bound = capacity + 1;
      if (standing.enough > 0 && standing.bound > standing.enough) break;
    }
    return work;
  }

 private:
  ExactSearch search_;
  bool aims_at_goal_;
  std::mt19937_64 random_;
  std::vector<Priorities> orderings_;
  std::uint64_t restarts_ = 0;
};

class SqueakyWheel final : public Strategy {
 public:
  SqueakyWheel(const Instance& instance, int kind, std::uint64_t seed)
      : instance_(instance), packer_(instance), priorities_(ordering(instance, kind)), random_(seed) {}

  std::int64_t take_turn(Standing& standing, std::int64_t allowance, const Interrupt& interrupt) override {
    std::int64_t work = 0;
    while (work < allowance && standing.best.height > standing.goal()) {
      Solution solution = packer_.pack(priorities_, interrupt, work);
      if (solution.offsets.empty() || interrupt.is_due()) break;
      if (TUNE(V, 0)) fprintf(stderr, "%.4f ", 100.0 * (solution.height - standing.bound) / standing.bound);
      const double goal = standing.goal() + TUNE(AIM, 0.5) * (std::min(solution.height, standing.best.height) - standing.goal());
      for (std::size_t i = 0; i < priorities_.size(); ++i) {
        const double top = solution.offsets[i] + instance_.items[i].size;
        if (top > goal) priorities_[i] += TUNE(PUSH, 0.1) * uniform(random_);
      }
      if (solution.height < standing.best.height) standing.best = std::move(solution);
    }
    return work;
  }

 private:
  const Instance& instance_;
  SkylinePacker packer_;
  Priorities priorities_;
  std::mt19937_64 random_;
};

}  // namespace

Solution first_packing(const Instance& instance, const Interrupt& interrupt) {
  if (instance.has_fixed || count_conflicts(instance) <= kMostConflictsForFirstFit) return first_fit(instance, interrupt);
  std::int64_t work = 0;
  return SkylinePacker(instance).pack(ordering(instance, 0), {}, work);
}

std::vector<std::unique_ptr<Strategy>> make_strategies(const Instance& instance) {
  std::vector<std::unique_ptr<Strategy>> strategies;
  if (ExactSearch::can_handle(instance)) {
    if (TUNE(GOAL, 1)) strategies.push_back(std::make_unique<RestartedSearch>(instance, true, TUNE(SEED, 1)));
    if (TUNE(DESC, 1)) strategies.push_back(std::make_unique<RestartedSearch>(instance, false, TUNE(SEED, 1) + 100));
  }
  if (!instance.has_fixed && TUNE(SW, 1)) strategies.push_back(std::make_unique<SqueakyWheel>(instance, TUNE(SWKIND, 0), TUNE(SEED, 1) + 200));
  return strategies;
}

}  // namespace memplan::packing
