#pragma once

#include <memory>
#include <vector>

#include "planner/assign/arranged_profile.h"
#include "planner/split/site.h"

namespace memplan::split {

// What every version of the model is planned for.
struct Brief {
  std::vector<DimOptions> profiles;
  ArenaRules rules;
  std::set<std::string> distrusted;  // By the audit of the original's plan.
};

// One version of the model, planned quickly: its real plan is no larger.
class Trial {
 public:
  static absl::StatusOr<std::unique_ptr<Trial>> run(std::unique_ptr<const Subject> subject,
                                                    const Brief& brief);

  const Subject& subject() const { return *subject_; }
  Bytes arena_bytes() const { return largest_->arranged->arrangement.packing.height; }
  double multiply_adds(std::size_t profile) const { return multiply_adds_[profile]; }
  std::size_t largest_profile() const { return largest_profile_; }
  std::int64_t tensors_without_formula() const;

  // Its formulas are audited, since the cuts are computed from them.
  absl::StatusOr<Site*> site();

 private:
  struct Planned {
    Study study;
    std::unique_ptr<ArrangedProfile> arranged;
  };

  Trial(std::unique_ptr<const Subject> subject, const Brief& brief)
      : subject_(std::move(subject)), brief_(brief) {}
  absl::StatusOr<std::unique_ptr<Planned>> plan(const DimOptions& dims) const;

  std::unique_ptr<const Subject> subject_;
  const Brief& brief_;
  std::unique_ptr<Planned> largest_;
  std::size_t largest_profile_ = 0;
  std::vector<double> multiply_adds_;
  std::optional<Study> all_profiles_;
  std::optional<Site> site_;
};

}  // namespace memplan::split
