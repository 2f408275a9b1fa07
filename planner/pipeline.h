#pragma once

#include <set>
#include <string>
#include <vector>

#include <memplan/planner.h>

#include "planner/assign/arranged_profile.h"

namespace memplan {

using ProfileDims = std::vector<std::vector<DimRange>>;

enum class Purpose : std::uint8_t {
  kFinal,
  kTrial,  // Only the arena's size matters, so nothing is verified or explained.
};

absl::StatusOr<std::unique_ptr<const Subject>> open_subject(Model model,
                                                            const ProfileDims& profiles,
                                                            const PlanOptions& options);

ArenaRules arena_rules(const Subject& subject, const PlanOptions& options);

// Runs the stages for each profile. OutOfRange if the model is invalid at one's top corner.
// `distrusted` gains the operators whose formulas an audit contradicted.
absl::StatusOr<PlanResult> run_stages(const Subject& subject, const ProfileDims& profiles,
                                      const PlanOptions& options, Purpose purpose,
                                      std::set<std::string>* distrusted = nullptr);

}  // namespace memplan
