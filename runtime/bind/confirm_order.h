#pragma once

#include <map>
#include <optional>
#include <vector>

#include <onnx/onnx_pb.h>

#include "runtime/bind/bound_graph.h"

namespace memplan::session {

// What ONNX Runtime runs from one marker up to the next. That is one node of the plan, unless ONNX
// Runtime expands it, or runs a node without a marker there.
struct Step {
  std::optional<NodeId> marked_node;  // None for the step after the last marker.
  std::vector<TensorId> live;         // Inputs and written tensors whose bytes it needs or spans.
  std::vector<TensorId> reads;        // Tensors with an address, of which it reads the bytes.
  std::vector<TensorId> writes;
  int kernel_calls = 0;
  bool has_unbound_output = false;
  bool has_custom_kernel = false;
  bool may_keep_scratch = false;  // On CUDA.
};

// The first and the last step in which kernels may read a tensor's bytes.
struct StepRange {
  std::size_t first = 0;
  std::size_t last = 0;
};

struct Schedule {
  std::vector<Step> steps;
  std::map<TensorId, StepRange> weight_reads;  // Of the large constants.
  // Tensors that must not have an address. If there are any, the steps mean nothing.
  std::vector<TensorId> unconfirmed;
  bool is_replayable = true;  // As a CUDA graph, as far as its operators go.
};

// Holds the bindings against `actual`, the graph in the order in which ONNX Runtime will run it.
Schedule confirm_order(const BindingRules& rules, const Bindings& bindings,
                       const GraphInterface& interface, const onnx::GraphProto& actual);

}  // namespace memplan::session
