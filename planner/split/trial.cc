#include "planner/split/trial.h"

#include "planner/verify/audit.h"
#include "schema/base/errors.h"

namespace memplan::split {
namespace {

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
Point point_within(const Study& outer, const Study& inner) {
  Point point = outer.witness.sizes;
  for (std::size_t i = 0; i < outer.space.first_data_dim(); ++i) {
    const auto found = inner.witness.values.find(outer.space.independent()[i].name);
    if (found != inner.witness.values.end()) point[i] = found->second;
  }
  return point;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Trial::Planned>> Trial::plan(const DimOptions& dims) const {
  MEMPLAN_ASSIGN_OR_RETURN(DimSpace space, DimSpace::create(subject_->graph(), dims));
  MEMPLAN_ASSIGN_OR_RETURN(Study study,
                           study_profile(*subject_, std::move(space), brief_.distrusted));
  auto planned = std::make_unique<Planned>(std::move(study));
  MEMPLAN_ASSIGN_OR_RETURN(
      planned->arranged,
      ArrangedProfile::of(*subject_, planned->study, brief_.rules, Thoroughness::kQuick));
  return planned;
}

absl::StatusOr<std::unique_ptr<Trial>> Trial::run(std::unique_ptr<const Subject> subject,
                                                  const Brief& brief) {
  std::unique_ptr<Trial> trial(new Trial(std::move(subject), brief));
  for (std::size_t index = 0; index < brief.profiles.size(); ++index) {
    MEMPLAN_ASSIGN_OR_RETURN(std::unique_ptr<Planned> planned, trial->plan(brief.profiles[index]));
    trial->multiply_adds_.push_back(
        split::multiply_adds(trial->subject_->graph(), planned->study.shapes));
    if (index > 0 && planned->arranged->arrangement.packing.height <= trial->arena_bytes())
      continue;
    trial->largest_ = std::move(planned);
    trial->largest_profile_ = index;
  }
  return trial;
}

std::int64_t Trial::tensors_without_formula() const {
  return std::ranges::count_if(largest_->study.shapes, [](const TensorShape& shape) {
    return !shape.is_sized() || shape.is_sampled();
  });
}

absl::StatusOr<Site*> Trial::site() {
  if (site_) return &*site_;
  MEMPLAN_ASSIGN_OR_RETURN(const DimSpace hull,
                           DimSpace::create(subject_->graph(), hull_of(brief_.profiles)));
  absl::StatusOr<Study> audited =
      with_study(*subject_, hull, brief_.distrusted,
                 [&](const Study& study) { return audit_formulas(*subject_, study); });
  MEMPLAN_RETURN_IF_ERROR(
      with_context("a split must hold over one box around all profiles (--limit cuts it down)",
                   audited.status()));
  const Study& all = all_profiles_.emplace(*std::move(audited));
  const ArrangedProfile& largest = *largest_->arranged;
  return &site_.emplace(*subject_, all, point_within(all, largest_->study), largest.workload,
                        largest.arrangement, brief_.rules.features);
}

}  // namespace memplan::split
