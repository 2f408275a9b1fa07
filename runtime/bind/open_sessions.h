#pragma once

#include <memory>
#include <set>
#include <vector>

#include "runtime/bind/constants.h"
#include "runtime/weights/weight_file.h"

namespace memplan::session {

struct GraphWithWeights {
  onnx::ModelProto model;
  std::vector<TensorId> weights;
  const Constants* constants = nullptr;  // Of the model or the stage that it is for.
  const Provider* provider = nullptr;    // Those of several graphs differ only in their threads.
  std::set<TensorId> weights_on_device = {};  // Known to be read only by kernels on a GPU.
};

struct OpenSessions {
  std::vector<std::shared_ptr<WeightFile>> files;  // These two must outlive the sessions.
  std::shared_ptr<const void> shared_weights;
  std::vector<std::shared_ptr<const PlainSession>> sessions;
};

// A session for each graph. Equal graphs get the same one, and the others share the weights of one
// name.
absl::StatusOr<OpenSessions> open_sessions(absl::Span<const GraphWithWeights> graphs);

}  // namespace memplan::session
