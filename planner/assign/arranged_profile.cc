#include "planner/assign/arranged_profile.h"

#include "schema/base/errors.h"

namespace memplan {

ArrangedProfile::ArrangedProfile(const Subject& subject, const Study& study,
                                 const ArenaRules& rules, Survey own)
    : survey(std::move(own)),
      workload{subject.graph(), survey.largest,        survey.opportunities,  study.workspace_bytes,
               rules.alignment, rules.inputs_in_arena, rules.outputs_in_arena} {}

absl::StatusOr<std::unique_ptr<ArrangedProfile>> ArrangedProfile::of(const Subject& subject,
                                                                     const Study& study,
                                                                     const ArenaRules& rules,
                                                                     Thoroughness thoroughness) {
  MEMPLAN_ASSIGN_OR_RETURN(Survey survey, survey_profile(subject, study));
  std::unique_ptr<ArrangedProfile> made(
      new ArrangedProfile(subject, study, rules, std::move(survey)));
  MEMPLAN_ASSIGN_OR_RETURN(made->arrangement,
                           thoroughness == Thoroughness::kQuick
                               ? arrange_quickly(made->workload, rules.features)
                               : arrange(made->workload, rules.features, rules.reuse));
  return made;
}

}  // namespace memplan
