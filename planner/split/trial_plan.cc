#include "planner/split/trial_plan.h"

#include "planner/verify/verify_plan.h"
#include "schema/base/errors.h"

namespace memplan::split {
namespace {

// In steps, which is some seconds. Real models take about a million, but many pieces of a tensor
// that is padded and reshaped, as in attention with relative positions, can take billions.
constexpr std::int64_t kMostWorkOfATrial = 200'000'000;

// The smallest box around the profiles. A dim stays tied to others only if it is so in all.
DimOptions hull_of(const std::vector<DimOptions>& profiles) {
  DimOptions hull = profiles.front();
  for (const DimOptions& profile : profiles) {
    for (const DimRange& dim : profile.dims) {
      const auto known = std::ranges::find(hull.dims, dim.name, &DimRange::name);
      DimRange& both = known != hull.dims.end() ? *known : hull.dims.emplace_back(dim);
      both = {dim.name, std::min(both.min, dim.min), std::max(both.max, dim.max),
              both.expression == dim.expression ? dim.expression : ""};
    }
  }
  return hull;
}

// The witness of `inner`, in the dims of `outer`.
Point point_within(const SymbolicShapes& outer, const SymbolicShapes& inner) {
  Point point = outer.witness.sizes;
  for (std::size_t i = 0; i < outer.space.first_data_dim(); ++i) {
    const auto found = inner.witness.values.find(outer.space.independent()[i].name);
    if (found != inner.witness.values.end()) point[i] = found->second;
  }
  return point;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TrialPlan::Planned>> TrialPlan::plan(const DimOptions& dims) const {
  MEMPLAN_ASSIGN_OR_RETURN(DimSpace space, DimSpace::create(inference_.graph(), dims));
  MEMPLAN_ASSIGN_OR_RETURN(
      SymbolicShapes symbolic,
      infer_symbolic_shapes(inference_, std::move(space), settings_.distrusted, kMostWorkOfATrial));
  auto planned = std::make_unique<Planned>(std::move(symbolic));
  MEMPLAN_ASSIGN_OR_RETURN(
      planned->assigned,
      AssignedProfile::of(inference_, planned->symbolic, settings_.rules, Thoroughness::kQuick));
  return planned;
}

absl::StatusOr<std::unique_ptr<TrialPlan>> TrialPlan::run(ShapeInference inference,
                                                          const PlanSettings& settings) {
  std::unique_ptr<TrialPlan> trial(new TrialPlan(std::move(inference), settings));
  for (std::size_t index = 0; index < settings.profiles.size(); ++index) {
    MEMPLAN_ASSIGN_OR_RETURN(std::unique_ptr<Planned> planned,
                             trial->plan(settings.profiles[index]));
    trial->multiply_adds_.push_back(
        split::multiply_adds(trial->inference_.model(), planned->symbolic.shapes));
    if (index > 0 && planned->assigned->assignment.packing.height <= trial->arena_bytes()) continue;
    trial->largest_ = std::move(planned);
    trial->largest_profile_ = index;
  }
  return trial;
}

bool TrialPlan::is_too_hard_to_prove() const {
  return largest_->symbolic.algebra->is_out_of_work();
}

std::int64_t TrialPlan::tensors_without_formula() const {
  return std::ranges::count_if(largest_->symbolic.shapes, [](const TensorShape& shape) {
    return !shape.is_sized() || shape.is_sampled();
  });
}

absl::StatusOr<ScheduledGraph*> TrialPlan::scheduled() {
  if (scheduled_) return &*scheduled_;
  MEMPLAN_ASSIGN_OR_RETURN(const DimSpace hull,
                           DimSpace::create(inference_.graph(), hull_of(settings_.profiles)));
  absl::StatusOr<SymbolicShapes> checked = with_symbolic_shapes(
      inference_, hull, settings_.distrusted,
      [&](const SymbolicShapes& symbolic) { return verify_formulas(inference_, symbolic); });
  MEMPLAN_RETURN_IF_ERROR(
      with_context("a split must hold over one box around all profiles (--limit cuts it down)",
                   checked.status()));
  const SymbolicShapes& all = all_profiles_.emplace(*std::move(checked));
  const AssignedProfile& largest = *largest_->assigned;
  return &scheduled_.emplace(inference_, all, point_within(all, largest_->symbolic),
                             largest.workload, largest.assignment, settings_.rules.features);
}

}  // namespace memplan::split
