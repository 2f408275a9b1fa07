#pragma once

#include <vector>

#include "runtime/adapters/session/kernel_shop.h"

namespace memplan::session {

struct Step {
  NodeId node = 0;
  bool is_constant = false;          // Its outputs were worked out at the start.
  bool is_shape_arithmetic = false;  // The resolved plan may have its outputs' contents.
  bool runs_in_place = false;
  bool runs_by_rows = false;    // Its kernel would take scratch as large as its first input.
  KernelCall call;              // Without a kernel if no size can need one.
  std::vector<TensorId> dying;  // Not needed after this step.
};

// What to do for each profile of a plan. Immutable.
struct Program {
  struct ForProfile {
    std::vector<Step> steps;
    std::vector<bool> is_constant;  // By TensorId.
  };

  std::vector<ForProfile> profiles;
  Values constants;  // Those that no kernel holds alone.
};

// OK if the plan was made for this model, which may lack its weights.
absl::Status check_model(const onnx::ModelProto& model, const ModelSource& source,
                         const DeviceResolvedMemSchema& schema);

// Reads the weights, folds, and prepares every kernel.
absl::StatusOr<Program> prepare(const Recipe& recipe);

}  // namespace memplan::session
