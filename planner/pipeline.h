#pragma once

#include <vector>

#include <memplan/planner.h>

#include "planner/infer/subject.h"

namespace memplan {

using ProfileDims = std::vector<std::vector<DimRange>>;

enum class Purpose : std::uint8_t {
  kFinal,
  kTrial,  // Only the arena's size matters, so nothing is verified or explained.
};

absl::StatusOr<std::unique_ptr<const Subject>> open_subject(Model model,
                                                            const ProfileDims& profiles,
                                                            const PlanOptions& options);

// Runs the stages for each profile. OutOfRange if the model is invalid at one's top corner.
absl::StatusOr<PlanResult> run_stages(const Subject& subject, const ProfileDims& profiles,
                                      const PlanOptions& options, Purpose purpose);

}  // namespace memplan
