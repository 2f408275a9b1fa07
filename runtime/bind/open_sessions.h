#pragma once

#include <memory>
#include <set>
#include <vector>

#include "runtime/bind/constants.h"
#include "runtime/weights/weight_file.h"
#include "runtime/weights/weight_set.h"

namespace memplan::session {

struct GraphWithWeights {
  onnx::ModelProto model;
  std::vector<TensorId> weights;  // The constants that it declares, and does not take as inputs.
  const Constants* constants = nullptr;  // Of the model or the stage that it is for.
  const Provider* provider = nullptr;    // Those of several graphs differ only in their threads.
  std::set<TensorId> weights_on_device = {};  // Known to be read only by kernels on a GPU.
  // The weights that are fed to it, or that it maps from a compiled folder, and whether each is
  // streamed. The resident ones are in the order of reading.
  std::vector<std::pair<TensorId, bool>> movable = {};
};

struct WeightOptions {
  std::optional<MemoryBudget> budget = std::nullopt;
  std::shared_ptr<WeightFile> folder_file = nullptr;  // A compiled folder's, which is being loaded.
};

struct OpenSessions {
  std::vector<std::shared_ptr<WeightFile>> files;  // These two must outlive the sessions.
  std::shared_ptr<const void> shared_weights;
  std::vector<std::shared_ptr<const PlainSession>> sessions;
  std::shared_ptr<WeightSet> weights;
  // In those, by a weight's name and whether it is streamed.
  std::map<std::pair<std::string, bool>, std::size_t> weight_indices;
};

// A session for each graph. Equal graphs get the same one, and the others share the weights of one
// name.
absl::StatusOr<OpenSessions> open_sessions(absl::Span<const GraphWithWeights> graphs,
                                           const WeightOptions& options);

}  // namespace memplan::session
