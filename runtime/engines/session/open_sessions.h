#pragma once

#include <memory>
#include <vector>

#include "runtime/engines/session/constants.h"
#include "runtime/engines/session/weight_file.h"

namespace memplan::session {

struct GraphWithWeights {
  onnx::ModelProto model;
  std::vector<TensorId> constants;
};

struct OpenSessions {
  std::vector<std::shared_ptr<WeightFile>> files;  // These two must outlive the sessions.
  std::shared_ptr<const void> shared_weights;
  std::vector<std::shared_ptr<const PlainSession>> sessions;
};

// A session for each graph. Equal graphs get the same one, and the others share their weights.
absl::StatusOr<OpenSessions> open_sessions(const Provider& provider, const PlannedModel& model,
                                           const Constants& constants,
                                           absl::Span<const GraphWithWeights> graphs);

}  // namespace memplan::session
