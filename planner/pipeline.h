#pragma once

#include <set>
#include <string>
#include <vector>

#include <memplan/planner.h>

#include "planner/assign/assigned_profile.h"

namespace memplan {

using ProfileDims = std::vector<std::vector<DimRange>>;

enum class Purpose : std::uint8_t {
  kFinal,
  kCompiled,       // The same, but a small loop is left to ONNX Runtime, which runs it faster.
  kWithoutStages,  // The same, but what is left unplanned stays so.
  kTrial,          // Only the arena's size matters, so nothing is verified or explained.
};

absl::StatusOr<ShapeInference> prepare_inference(Model model, const ProfileDims& profiles,
                                                 const PlanOptions& options);

ArenaRules arena_rules(const ShapeInference& inference, const PlanOptions& options);

// Runs the phases for each profile. OutOfRange if the model is invalid at one's top corner.
// `distrusted` gains the operators whose formulas the verifier saw contradicted.
absl::StatusOr<PlanResult> run_pipeline(const ShapeInference& inference,
                                        const ProfileDims& profiles, const PlanOptions& options,
                                        Purpose purpose,
                                        std::set<std::string>* distrusted = nullptr);

// For the profiles that `sizes` gives.
absl::StatusOr<ShapeInference> inference_for(Model model, const PlanOptions& sizes);

}  // namespace memplan
