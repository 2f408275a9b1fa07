// Searches for a split model with a smaller arena, in rounds.
//
// A round aims at a peak, has the regions for it chosen and written, and plans the result.
// Estimates only propose: a version is kept for the arena that the planner finds for it. If that
// misses, the round aims again. The next round starts from the best version, so it may split the
// pieces of the last, or what had to run before them.
//
// With a budget, the aim is the budget itself, so that the model is cut no more than it must be: if
// a version for 64 MiB plans at 70, the next aim is 64/70 of 64. Without one, the aim is the peak
// at which the memory saved is worth the most against the time lost.

#include "planner/split/search.h"

#include <cmath>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/match.h>

#include "planner/split/region_choice.h"
#include "planner/split/rewrite.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::split {
namespace {

// These bound the time of a search. A later round splits within the pieces of the one before.
constexpr int kMostRounds = 3;
constexpr int kMostTrialsOfARound = 4;
constexpr int kMostRewritesOfATrial = 12;
constexpr double kSafetyMargin = 0.95;  // A second try asks for a little less than would just do.

// These hold without a budget, where the last bytes are not worth any number of pieces.
constexpr double kLeastGain = 0.05;
constexpr double kMostNodeGrowth = 6;
constexpr double kOverheadOfAHalving = 0.15;
constexpr double kPeakStep = 1.04;

using Names = absl::flat_hash_set<std::string>;

// A piece's tensor is named PREFIX/NAME, after the tensor that it is a piece of.
std::string name_in_original(const std::string& name, const Names& original) {
  for (absl::string_view rest = name;; rest.remove_prefix(rest.find('/') + 1)) {
    if (original.contains(rest)) return std::string(rest);
    if (!absl::StrContains(rest, '/')) return name;
  }
}

SplitRegion describe(const ScheduledGraph& scheduled, const Region& region, const Names& original) {
  const auto output_of = [&](const Region::Member& member) {
    return scheduled.graph().nodes[member.node].outputs[0];
  };
  const TensorId last = output_of(region.members.front());
  const Dims& dims = *scheduled.shape(last).dims;
  return {
      name_in_original(scheduled.graph().tensors[output_of(region.members.back())].name, original),
      name_in_original(scheduled.graph().tensors[last].name, original),
      std::ssize(region.members),
      {dims.begin(), dims.end()},
      region.members.front().cut.axis,
      region.pieces};
}

double cost_of(const std::vector<Pick>& picks) {
  double cost = 0;
  for (const Pick& pick : picks) cost += pick.estimate.overhead + pick.estimate.extra_work;
  return cost;
}

Bytes scaled(Bytes bytes, double factor) {
  return static_cast<Bytes>(static_cast<double>(bytes) * factor);
}

class Search {
 public:
  Search(std::unique_ptr<TrialPlan> original, const PlanSettings& settings, const Goal& goal)
      : settings_(settings),
        goal_(goal),
        nodes_(static_cast<double>(original->inference().graph().nodes.size())),
        without_formula_(original->tensors_without_formula()),
        best_{std::move(original)} {
    for (std::size_t profile = 0; profile < settings.profiles.size(); ++profile)
      work_.push_back(best_.trial->multiply_adds(profile));
    for (const auto& tensor : best_.trial->inference().graph().tensors) names_.insert(tensor.name);
  }

  absl::StatusOr<Version> run() {
    for (int round = 0; round < kMostRounds && !fits(best_); ++round) {
      MEMPLAN_ASSIGN_OR_RETURN(ScheduledGraph * scheduled, best_.trial->scheduled());
      if (round == 0) cost_ = scheduled->cost();
      goal_.report("looking for a split below " + format_bytes(best_.trial->arena_bytes()));
      MEMPLAN_ASSIGN_OR_RETURN(std::optional<Version> better, improve(*scheduled));
      if (!better) break;
      best_ = *std::move(better);
    }
    return std::move(best_);
  }

 private:
  bool fits(const Version& version) const {
    return goal_.budget && version.trial->arena_bytes() <= *goal_.budget;
  }

  Allowance allowance_left() const {
    const TrialPlan& trial = *best_.trial;
    const double work = work_[trial.largest_profile()];
    const auto nodes = static_cast<double>(trial.inference().graph().nodes.size());
    return {work * (1 + goal_.max_extra_work) - trial.multiply_adds(trial.largest_profile()),
            goal_.budget ? INFINITY : kMostNodeGrowth * nodes_ - nodes};
  }

  // The peak at which memory and time together are best, if each halving is worth a share of the
  // time.
  Bytes worthwhile_peak(const RegionChoice& choice, const Allowance& allowance,
                        Bytes lowest) const {
    const Bytes present = best_.trial->arena_bytes();
    Bytes best_peak = present;
    double best_value = 0;
    for (Bytes peak = lowest; peak < present; peak = scaled(peak, kPeakStep) + 1) {
      const std::optional<std::vector<Pick>> picks = choice.under(peak, allowance);
      if (!picks) continue;
      const double halvings = std::log2(static_cast<double>(present) / static_cast<double>(peak));
      const double value = halvings * kOverheadOfAHalving - cost_of(*picks) / cost_;
      if (value <= best_value) continue;
      best_value = value;
      best_peak = peak;
    }
    return best_peak;
  }

  // For a version that repeats more work than its estimates said.
  void shrink_to_fit(Allowance& allowance, const Version& version) const {
    allowance.work *= kSafetyMargin * (goal_.max_extra_work - best_.extra_work) /
                      (version.extra_work - best_.extra_work);
  }

  // After a version for `aim` reached only `reached`, which is over the budget.
  Bytes lower_aim(Bytes aim, Bytes reached, bool is_for_last_trial) const {
    if (is_for_last_trial) return 0;  // No budget is refused before the lowest peak has been tried.
    const double miss = static_cast<double>(*goal_.budget) / static_cast<double>(reached);
    return scaled(aim, std::min(miss, kSafetyMargin));
  }

  // One round. Nothing if no version gains enough.
  absl::StatusOr<std::optional<Version>> improve(ScheduledGraph& scheduled) {
    Allowance allowance = allowance_left();
    RegionChoice choice(scheduled, allowance.work);
    const Bytes present = best_.trial->arena_bytes();
    const Bytes most_that_gains = goal_.budget ? present - 1 : scaled(present, 1 - kLeastGain);
    std::optional<Version> best;
    Bytes least_aim = goal_.budget.value_or(0);
    for (int trials_left = kMostTrialsOfARound; trials_left > 0; --trials_left) {
      const Bytes lowest = choice.lowest_peak(allowance);
      const Bytes aim =
          std::max(least_aim, goal_.budget ? lowest : worthwhile_peak(choice, allowance, lowest));
      const bool is_out_of_reach =
          best_.regions.empty() && lowest > scaled(present, 1 - goal_.least_gain);
      if (aim > most_that_gains || is_out_of_reach) break;
      MEMPLAN_ASSIGN_OR_RETURN(std::optional<Version> version,
                               try_peak(scheduled, choice, allowance, aim));
      if (!version) continue;
      if (version->extra_work > goal_.max_extra_work) {
        shrink_to_fit(allowance, *version);
        continue;
      }

      const Bytes reached = version->trial->arena_bytes();
      const bool is_best = !best || reached < best->trial->arena_bytes();
      if (reached <= most_that_gains && is_best) best = std::move(version);
      const bool can_aim_lower = goal_.budget && aim != lowest;
      if (best && (fits(*best) || !can_aim_lower)) break;
      // An aim that gained nothing was cut too fine, so a milder one is tried.
      least_aim = can_aim_lower ? lower_aim(aim, reached, /*is_for_last_trial=*/trials_left == 2)
                                : (aim + present) / 2;
    }
    return best;
  }

  // Nothing if the regions for that peak are of no use. They are then ruled out.
  absl::StatusOr<std::optional<Version>> try_peak(ScheduledGraph& scheduled, RegionChoice& choice,
                                                  const Allowance& allowance, Bytes peak) {
    for (int attempt = 0; attempt < kMostRewritesOfATrial; ++attempt) {
      const std::optional<std::vector<Pick>> picks = choice.under(peak, allowance);
      if (!picks || picks->empty()) break;
      std::vector<Region> regions;
      for (const Pick& pick : *picks) regions.push_back(choice.region_of(pick));
      Rewritten rewritten = rewrite(scheduled, regions, best_.is_guarded);
      for (const std::size_t region : rewritten.failed_regions) choice.rule_out((*picks)[region]);
      if (!rewritten.failed_regions.empty()) continue;

      goal_.report("planning a split for " + format_bytes(peak));
      MEMPLAN_ASSIGN_OR_RETURN(Version version, plan(std::move(rewritten.proto)));
      if (version.trial->is_too_hard_to_prove() ||
          version.trial->tensors_without_formula() > without_formula_) {
        for (const Pick& pick : *picks) choice.rule_out(pick);
        break;
      }
      version.is_guarded = rewritten.is_guarded;
      for (const Region& region : regions)
        version.regions.push_back(describe(scheduled, region, names_));
      return version;
    }
    return std::nullopt;
  }

  absl::StatusOr<Version> plan(std::shared_ptr<const onnx::ModelProto> proto) const {
    absl::StatusOr<ShapeInference> inference = goal_.open(std::move(proto));
    absl::StatusOr<std::unique_ptr<TrialPlan>> trial =
        inference.ok() ? TrialPlan::run(*std::move(inference), settings_) : inference.status();
    if (!trial.ok())
      return absl::InternalError(
          absl::StrCat("the split model is invalid: ", trial.status().message()));
    Version version{*std::move(trial), best_.regions};
    for (std::size_t profile = 0; profile < work_.size(); ++profile) {
      if (work_[profile] > 0)
        version.extra_work = std::max(version.extra_work,
                                      version.trial->multiply_adds(profile) / work_[profile] - 1);
    }
    return version;
  }

  const PlanSettings& settings_;
  const Goal& goal_;
  // Of the original.
  const double nodes_;
  const std::int64_t without_formula_;
  std::vector<double> work_;
  Names names_;
  double cost_ = 0;

  Version best_;
};

}  // namespace

absl::StatusOr<Version> search(std::unique_ptr<TrialPlan> original, const PlanSettings& settings,
                               const Goal& goal) {
  return Search(std::move(original), settings, goal).run();
}

}  // namespace memplan::split
