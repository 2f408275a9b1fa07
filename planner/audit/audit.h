#pragma once

#include <memory>

#include "planner/infer/subject.h"

// Gives the verifier the shapes that it judges a plan by.
namespace memplan {

// Refuses a malformed plan, and one made for another graph.
absl::StatusOr<std::unique_ptr<const Subject>> open_subject_of(
    const DeviceResolvedMemSchema& schema, Model model);

// OK if no tensor is undersized or overwritten while it is needed.
absl::Status audit(const Subject& subject, const DeviceResolvedMemSchema& schema);

}  // namespace memplan
