#include "planner/budget.h"

#include <algorithm>

#include "planner/advice/fit.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/choose_profile.h"

namespace memplan {
namespace {

// One independent dim, across all profiles.
struct Adjustable {
  std::string name;
  std::int64_t lowest_top = 1;
  std::int64_t top = 0;
  std::optional<std::int64_t> bottom;  // Absent if it is a single size wherever it is given.
};

std::vector<Adjustable> adjustable_dims(const ProfileDims& profiles) {
  std::vector<Adjustable> dims;
  for (const std::vector<DimRange>& profile : profiles) {
    for (const DimRange& range : profile) {
      if (!range.expression.empty()) continue;
      const auto known = std::ranges::find(dims, range.name, &Adjustable::name);
      Adjustable& dim = known != dims.end() ? *known : dims.emplace_back(Adjustable{range.name});
      dim.top = std::max(dim.top, range.max);
      if (range.min == range.max) continue;
      dim.lowest_top = std::max(dim.lowest_top, range.min);
      dim.bottom = std::min(dim.bottom.value_or(range.min), range.min);
    }
  }
  return dims;
}

ProfileDims with_top(ProfileDims profiles, const std::string& name, std::int64_t top) {
  for (std::vector<DimRange>& profile : profiles) {
    for (DimRange& range : profile) {
      if (range.name != name || !range.expression.empty()) continue;
      range.max = std::min(range.max, top);
      range.min = std::min(range.min, top);
    }
  }
  return profiles;
}

absl::StatusOr<std::optional<Trial>> fit(const ShapeInference& inference,
                                         const ProfileDims& profiles, const PlanOptions& options,
                                         const Adjustable& dim, Bytes arena_bytes) {
  const auto arena_at = [&](std::int64_t top) -> absl::StatusOr<Bytes> {
    MEMPLAN_ASSIGN_OR_RETURN(
        const PlanResult trial,
        run_pipeline(inference, with_top(profiles, dim.name, top), options, Purpose::kTrial));
    return largest_profile(trial.schema).arena_bytes;
  };
  return largest_fitting_top(dim.lowest_top, {dim.top, arena_bytes}, *options.budget, arena_at);
}

}  // namespace

absl::StatusOr<PlanResult> plan_within_budget(const ShapeInference& inference,
                                              const ProfileDims& profiles,
                                              const PlanOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(PlanResult result,
                           run_pipeline(inference, profiles, options, Purpose::kFinal));
  ProfileDims planned;  // With the dims that --shape made.
  for (const Profile& profile : result.schema.profiles) planned.push_back(profile.dims);
  std::vector<Adjustable> dims = adjustable_dims(planned);
  const auto chosen = std::ranges::find(dims, options.maximize, &Adjustable::name);
  if (!options.maximize.empty() && chosen == dims.end()) {
    std::vector<std::string> names;
    std::ranges::transform(dims, std::back_inserter(names), &Adjustable::name);
    return invalid("--maximize: ", quote(options.maximize),
                   " is not a dim with a size or a range of its own",
                   suggestion(options.maximize, names));
  }
  if (largest_profile(result.schema).arena_bytes <= *options.budget) return result;

  if (chosen != dims.end()) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const std::optional<Trial> found,
        fit(inference, planned, options, *chosen, largest_profile(result.schema).arena_bytes));
    if (found)
      return run_pipeline(inference, with_top(planned, chosen->name, found->top), options,
                          Purpose::kFinal);
    dims.erase(chosen);
  }
  for (const Adjustable& dim : dims) {
    MEMPLAN_ASSIGN_OR_RETURN(
        const std::optional<Trial> found,
        fit(inference, planned, options, dim, largest_profile(result.schema).arena_bytes));
    if (found) result.would_fit.push_back({dim.name, dim.bottom.value_or(found->top), found->top});
  }
  return result;
}

}  // namespace memplan
