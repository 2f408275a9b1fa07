#pragma once

#include <functional>
#include <string>
#include <vector>

#include "planner/shapes/valid_points.h"

namespace memplan {

// Says what is being worked on, for a display of progress. May be empty.
using Progress = std::function<void(const std::string&)>;

struct Verdict {
  PointsSeen points;
  std::vector<std::string> unproved;  // What holds at those points, but could not be proved.
};

// Refuses a malformed plan, and one made for another graph.
absl::StatusOr<ShapeInference> inference_for_plan(const DeviceResolvedMemSchema& schema,
                                                  const ModelSource& source);

absl::StatusOr<DimSpace> space_of(const ShapeInference& inference,
                                  const DeviceResolvedMemSchema& schema, const Profile& profile);

// Calls `body` with the symbolic shapes of the space. If the verifier then finds that inference
// contradicts an operator's formula, it starts over with that operator distrusted too. Returns the
// last shapes.
absl::StatusOr<SymbolicShapes> with_symbolic_shapes(
    const ShapeInference& inference, const DimSpace& space, std::set<std::string> distrusted,
    const std::function<absl::Status(const SymbolicShapes&)>& body);

// The part of verifying that needs no plan.
absl::Status verify_formulas(const ShapeInference& inference, const SymbolicShapes& symbolic);

// Fails if a tensor is undersized, or overwritten while it is needed.
absl::StatusOr<Verdict> verify_profile(const ShapeInference& inference,
                                       const SymbolicShapes& symbolic,
                                       const DeviceResolvedMemSchema& schema,
                                       const Profile& profile, const Progress& progress);

// A verdict for each profile, with its stages.
absl::StatusOr<std::vector<Verdict>> verify_profiles(const ShapeInference& inference,
                                                     const DeviceResolvedMemSchema& schema,
                                                     const Progress& progress);

}  // namespace memplan
