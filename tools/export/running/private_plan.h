#pragma once

#include <vector>

#include <absl/status/statusor.h>

#include <memplan/resolve.h>

#include "planner/model/graph.h"

// The plans that a checked run is compared with. Each is made from a plan of one profile, and
// keeps its order and what it folds, since both decide how results are rounded.
namespace memplan::running {

// ONNX Runtime allocates every tensor.
DeviceResolvedMemSchema without_slots(DeviceResolvedMemSchema plan);
// Every node runs, and no tensor shares bytes with one that is live. It has no offsets. Each
// streamed weight has a place of its own, since a kernel rounds otherwise on one that it prepacks.
DeviceResolvedMemSchema without_sharing(DeviceResolvedMemSchema plan);

// Vectorized kernels round differently at other alignments, so each private buffer is as far from a
// vector's boundary as its tensor's offset is now. Replaces the offsets, and returns the arena's
// size. A tensor without a shape gets no buffer.
absl::StatusOr<Bytes> place_privately(const Graph& graph, const std::vector<NodeId>& order,
                                      std::vector<ResolvedTensor>& tensors);

}  // namespace memplan::running
