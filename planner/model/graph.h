#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/inlined_vector.h>

#include <memplan/schema.h>

#include "planner/symbolic/formula.h"

namespace memplan {

using Dims = absl::InlinedVector<std::int64_t, 5>;
inline constexpr NodeId kNoNode = -1;

// Far above real models; past them a file is refused before it costs time or memory.
inline constexpr std::int64_t kMaxNodes = 2'000'000;  // With subgraphs, and functions expanded.
inline constexpr int kMaxRank = 64;

// The names that a subgraph defines and reads, unresolved, so that the verifier can work out
// captures for itself.
struct Scope {
  std::vector<std::string> defines;
  std::vector<std::string> reads;
  std::vector<Scope> children;
};

struct Node : NodeInfo {
  std::vector<std::pair<std::string, std::vector<std::int64_t>>> int_attributes;
  std::vector<Scope> subgraphs;
  // False if two runs on equal inputs may differ, or if the operator is unknown.
  bool is_deterministic = true;
  bool is_custom = false;  // Defined by neither ONNX nor ONNX Runtime.
  std::int64_t inner_tensors = 0;

  const std::vector<std::int64_t>* attribute(absl::string_view wanted) const {
    for (const auto& [key, values] : int_attributes) {
      if (key == wanted) return &values;
    }
    return nullptr;
  }
  TensorId input(std::size_t index) const {
    return index < inputs.size() ? inputs[index] : kNoTensor;
  }

  // Calls `visit` for each input that is present and each capture.
  template <typename Visit>
  void for_each_read(const Visit& visit) const {
    for (const TensorId tensor : inputs) {
      if (tensor != kNoTensor) visit(tensor);
    }
    for (const TensorId tensor : captures) visit(tensor);
  }
  template <typename Visit>
  void for_each_output(const Visit& visit) const {
    for (const TensorId tensor : outputs) {
      if (tensor != kNoTensor) visit(tensor);
    }
  }
};

// A size, a name, or neither.
struct DeclaredDim {
  std::int64_t size = kUnknownDim;
  std::string name;
};

struct GraphInput {
  TensorId tensor = kNoTensor;
  bool is_tensor = true;  // Not a sequence, map or optional, nor of a rank that is left open.
  std::optional<std::vector<DeclaredDim>> shape;

  bool may_be_resized() const {
    return !shape || std::ranges::count(*shape, kUnknownDim, &DeclaredDim::size) > 0;
  }
};

// A model's top-level graph, with no trace of protobuf.
struct Graph {
  std::vector<TensorInfo> tensors;
  std::vector<NodeId> producers;  // By TensorId; kNoNode for inputs and initializers.
  std::vector<Node> nodes;
  std::vector<NodeId> file_order;  // As in the file, except that producers come before readers.
  std::vector<GraphInput> inputs;  // Without initializers.
  std::vector<StatePair> states;   // Only the tensors are set.
  std::uint64_t fingerprint = 0;
  std::int64_t inner_nodes = 0;  // In subgraphs and functions.
  std::int64_t inner_tensors = 0;
};

// What is known of one tensor, at one choice of dims or over a whole profile. Over a profile,
// `dims` and `bytes` are its largest.
struct TensorShape {
  DatumType dtype = DatumType::kUndefined;
  std::optional<Dims> dims;
  Bytes bytes = -1;
  bool is_opaque = false;  // The engine gave `bytes` for a layout of its own.
  std::string cause;       // Why it is not sized.
  Formulas formulas;       // For each dim, if any changes.
  std::string gap;         // Set if it changes by no known formula; names the node at fault.
  // Contents, for shape arithmetic and for the operands that decide whether a node changes
  // anything.
  std::optional<Formulas> values;
  bool is_shape_arithmetic = false;
  DatumType member_dtype = DatumType::kUndefined;  // Set for a sequence of tensors.

  bool is_sampled() const { return !gap.empty(); }
  bool is_fixed() const { return formulas.empty() && !is_sampled(); }
  // Its dims as formulas, for a tensor that has `dims`.
  Formulas sizes() const {
    if (is_sampled()) return Formulas(std::max<std::size_t>(dims->size(), 1));
    return formulas.empty() ? Formulas(dims->begin(), dims->end()) : formulas;
  }
  bool is_sized() const { return bytes >= 0; }
  bool is_dense() const { return is_sized() && !is_opaque; }
};

using Shapes = std::vector<TensorShape>;  // By TensorId.

}  // namespace memplan
