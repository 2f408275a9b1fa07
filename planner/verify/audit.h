#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "planner/infer/valid_points.h"

// Judges a plan against its model: by formulas for the whole of each range, and by ordinary
// inference at some points of it, which also checks the formulas.
namespace memplan {

// Says what is being worked on, for a display of progress. May be empty.
using Progress = std::function<void(const std::string&)>;

struct Verdict {
  PointsSeen points;
  std::vector<std::string> unproved;  // What holds at those points, but could not be proved.
};

// Refuses a malformed plan, and one made for another graph.
absl::StatusOr<std::unique_ptr<const Subject>> open_subject_of(
    const DeviceResolvedMemSchema& schema, const ModelSource& source);

absl::StatusOr<DimSpace> space_of(const Subject& subject, const DeviceResolvedMemSchema& schema,
                                  const Profile& profile);

// Calls `body` with a study of the space. If an audit in it finds inference contradicting an
// operator's formula, it starts over with that operator distrusted too. Returns the last study.
absl::StatusOr<Study> with_study(const Subject& subject, const DimSpace& space,
                                 std::set<std::string> distrusted,
                                 const std::function<absl::Status(const Study&)>& body);

// The part of an audit that needs no plan.
absl::Status audit_formulas(const Subject& subject, const Study& study);

// Fails if a tensor is undersized, or overwritten while it is needed.
absl::StatusOr<Verdict> audit_profile(const Subject& subject, const Study& study,
                                      const DeviceResolvedMemSchema& schema, const Profile& profile,
                                      const Progress& progress);

// A verdict for each profile.
absl::StatusOr<std::vector<Verdict>> audit(const Subject& subject,
                                           const DeviceResolvedMemSchema& schema,
                                           const Progress& progress);

}  // namespace memplan
