#pragma once

#include <vector>

#include <memplan/pack.h>

#include "planner/assign/roles.h"

namespace memplan {

inline constexpr std::int64_t kNoBuffer = -1;

struct TensorLayout {
  std::int64_t buffer = kNoBuffer;
  Bytes offset = 0;  // Within the buffer.
  Sharing sharing = Sharing::kNone;
  TensorId alias_of = kNoTensor;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
};

struct NodeLayout {
  NodeAction action = NodeAction::kRun;
  std::vector<std::int64_t> inputs_in_place;
  std::int64_t workspace_buffer = kNoBuffer;
};

// Tensors grouped into buffers with lifetimes: all that is left is to give the buffers offsets.
struct Layout {
  std::vector<NodeId> order;
  std::vector<TensorLayout> tensors;
  std::vector<NodeLayout> nodes;
  std::vector<Buffer> buffers;
  Bytes peak = 0;  // The most bytes live at one step.
};

// Takes every in-place write that the order makes possible, and every Concat, Split or Slice part
// that does not raise the peak of the steps it affects.
Layout lay_out(const Workload& workload, const Roles& roles, std::vector<NodeId> order);

}  // namespace memplan
