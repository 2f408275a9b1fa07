#pragma once

#include <memory>
#include <vector>

#include "runtime/engines/session/constants.h"

namespace memplan::session {

struct GraphWithWeights {
  onnx::ModelProto model;
  std::vector<TensorId> constants;
};

struct OpenSessions {
  std::shared_ptr<const void> shared_weights;  // Must outlive the sessions.
  std::vector<std::shared_ptr<const PlainSession>> sessions;
};

// A session for each graph. Equal graphs get the same one, and the others share their weights.
absl::StatusOr<OpenSessions> open_sessions(const Provider& provider, const PlannedModel& model,
                                           const Constants& constants,
                                           absl::Span<const GraphWithWeights> graphs);

}  // namespace memplan::session
