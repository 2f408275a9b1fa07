#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "runtime/bind/bindings.h"
#include "runtime/bind/constants.h"
#include "runtime/bind/token_axes.h"

namespace memplan::session {

// An input or an output of the bound graph.
struct Port {
  TensorId tensor = kNoTensor;
  std::string name;
};

// A node that is given only the rows that it needs of its tables, and so other indices.
struct FedLookup {
  NodeId node = 0;
  std::size_t input = 0;  // That has the indices.
  Port indices;           // With the name of those that take their place.
  TensorId source = kNoTensor;
  std::vector<TensorId> tables;
};

// What a bound graph takes, gives and holds.
struct GraphInterface {
  std::vector<Port> feeds;  // Without the initializers that a request may replace.
  std::vector<Port> fetches;
  std::vector<TensorId> constants;
  std::vector<TensorId> fed_weights;  // Those constants that are inputs.
  std::vector<FedLookup> lookups;
  std::optional<Head> head;  // Its input is a feed of its own.

  bool is_fed(TensorId id) const { return std::ranges::binary_search(fed_weights, id); }
};
GraphInterface interface_of(const BindingRules& rules, const Bindings& bindings);

// By TensorId: the dims that hold at every size of every profile, so that profiles with one order
// have one graph. ONNX Runtime needs them to expand some operators, and to run a Scan.
using FixedDims = std::vector<std::optional<std::vector<std::int64_t>>>;
FixedDims fixed_dims_of(const DeviceResolvedMemSchema& plan);

struct BoundGraphParts {
  const ParsedModel& model;
  const Constants& constants;
  const std::vector<bool>& is_replaceable;  // By TensorId: initializers that a request may give.
  const FixedDims& fixed_dims;
  const BindingRules& rules;
  const Bindings& bindings;
  const GraphInterface& interface;
};

// ONNX Runtime seeds a random node that has no seed by its place in the graph. Two stages that had
// one at the same place would draw the same numbers.
std::set<int> places_of_random_nodes(const onnx::GraphProto& graph);

// The model as ONNX Runtime is to run it. `without_weights` makes inputs of the large constants.
absl::StatusOr<onnx::ModelProto> write_bound_graph(const BoundGraphParts& parts,
                                                   bool without_weights);

}  // namespace memplan::session
