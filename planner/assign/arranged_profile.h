#pragma once

#include <memory>

#include "planner/assign/arrange.h"
#include "planner/assign/survey.h"

namespace memplan {

struct ArenaRules {
  FeatureSet features;
  Bytes alignment = 0;
  bool inputs_in_arena = false;
  bool outputs_in_arena = false;
  bool reuse = true;
};

enum class Thoroughness : std::uint8_t {
  kFull,
  kQuick,  // The arena of a full search is no larger.
};

// The stages from a study to offsets, for `plan` and `split` alike. It borrows the study.
class ArrangedProfile {
 public:
  static absl::StatusOr<std::unique_ptr<ArrangedProfile>> of(const Subject& subject,
                                                             const Study& study,
                                                             const ArenaRules& rules,
                                                             Thoroughness thoroughness);
  ArrangedProfile(const ArrangedProfile&) = delete;  // The workload borrows the survey.
  ArrangedProfile& operator=(const ArrangedProfile&) = delete;

  const Survey survey;
  const Workload workload;
  Arrangement arrangement;

 private:
  ArrangedProfile(const Subject& subject, const Study& study, const ArenaRules& rules, Survey own);
};

}  // namespace memplan
