#pragma once

#include <algorithm>
#include <vector>

#include <absl/container/inlined_vector.h>

#include "planner/assign/sharing_opportunities.h"
#include "schema/plan/arithmetic.h"

namespace memplan {

// One profile's graph and sizes, and the options that no feature changes.
struct Workload {
  const Graph& graph;
  const Shapes& shapes;
  const std::vector<Opportunity>& opportunities;
  const std::vector<Bytes>& workspaces;
  Bytes alignment = 256;
  bool inputs_in_arena = false;
  bool outputs_in_arena = true;

  // Kernels need their elements aligned even if the caller asks for less. Scratch and opaque bytes
  // may hold any element.
  Bytes untyped_alignment() const { return std::max(alignment, kElementAlignment); }
  Bytes alignment_of(TensorId tensor) const {
    const TensorShape& shape = shapes[tensor];
    return shape.is_opaque
               ? untyped_alignment()
               : std::clamp<Bytes>(bit_width(shape.dtype) / 8, alignment, untyped_alignment());
  }
};

struct TensorRole {
  Placement placement = Placement::kDynamic;
  TensorId view_of = kNoTensor;
  Bytes view_offset = 0;  // Not 0 only outside the arena.
  // A tensor and its whole views are one value; this is the tensor that is written.
  TensorId value = kNoTensor;
  // These two are set on a value in the arena.
  Bytes padded_bytes = 0;
  bool is_pinned = false;  // It must stay intact to the end of the run.
};

// A value that could lie inside another: a Concat's input, or an output of a Split or Slice.
struct Part {
  std::size_t index = 0;  // Among the node's inputs or outputs.
  TensorId value = kNoTensor;
  Bytes offset = 0;
};

struct NodeRole {
  NodeAction action = NodeAction::kRun;
  bool is_whole_view = false;
  Bytes padded_workspace = 0;
  absl::InlinedVector<TensorId, 2> overwritable;  // Inputs that output 0 replaces if they die here.
  std::vector<Part> parts;
};

// All that one set of features decides before the order is known.
struct Roles {
  std::vector<TensorRole> tensors;
  std::vector<NodeRole> nodes;
  Bytes folded_bytes = 0;

  bool in_arena(TensorId tensor) const {
    return tensor != kNoTensor && tensors[tensor].placement == Placement::kArena;
  }
  bool has_parts() const {
    return std::ranges::any_of(nodes, [](const NodeRole& node) { return !node.parts.empty(); });
  }
  bool is_arena_value(TensorId tensor) const {
    return in_arena(tensor) && tensors[tensor].value == tensor;
  }
};

Roles assign_roles(const Workload& workload, const FeatureSet& features);

}  // namespace memplan
