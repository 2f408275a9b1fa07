#pragma once

#include <absl/container/flat_hash_map.h>

#include "planner/stages/value_shapes.h"
#include "schema/onnx/expanded_model.h"

namespace memplan::stages {

using Nodes = std::vector<const onnx::NodeProto*>;
using Names = std::vector<std::string>;

// Some nodes, with the portable ones that they need.
struct Part {
  Nodes nodes;
  Names outside;  // What they read that is neither made within nor an initializer.
};

// A part as a model of its own, with what is known of its inputs.
struct OpenPart {
  Nodes nodes;  // By NodeId.
  std::vector<ValueId> inputs;
  InputSizes sizes;
  ShapeInference inference;
};

// The same with its shapes, of which those that the data decides are unknown.
struct TracedPart : OpenPart {
  SymbolicShapes symbolic;
  absl::flat_hash_map<std::string, TensorId> ids;

  const TensorShape& shape_of(const std::string& name) const {
    return symbolic.shapes[ids.at(name)];
  }
};

// Makes models of parts of an expanded model, as far as it has been staged.
class ModelParts {
 public:
  ModelParts(const ShapeInference& whole, const SymbolicShapes& symbolic,
             const ExpandedModel& expanded, ValueShapes& shapes,
             const std::vector<StageValue>& values);

  // A node that computes from constants and shapes alone is portable. Each stage that needs it has
  // a copy, so that the stage's plan knows its contents, and folding and fusing can see it.
  void make_portable(const onnx::NodeProto& node, bool is_large);
  bool is_portable(const std::string& name) const { return portable_.contains(name); }
  bool is_large_portable(const std::string& name) const;

  // The values that the instructions so far have made, in the blocks that are open.
  absl::flat_hash_map<std::string, ValueId> in_scope;

  Part part_of(const Nodes& nodes, const Names& outputs) const;
  absl::StatusOr<OpenPart> open(const Part& part, const Names& outputs);
  // Gives up the shapes of new inputs if no range for them is valid.
  absl::StatusOr<TracedPart> trace(const Nodes& nodes, const Names& outputs);

 private:
  bool is_fed(const std::string& name) const;
  void number_nodes(const onnx::GraphProto& graph);
  absl::StatusOr<TracedPart> trace_once(const Part& part, const Names& outputs);

  const ShapeInference& whole_;
  const SymbolicShapes& symbolic_;
  const ExpandedModel& expanded_;
  ValueShapes& shapes_;
  const std::vector<StageValue>& values_;
  absl::flat_hash_map<const onnx::NodeProto*, std::size_t> places_;  // In the file.
  absl::flat_hash_map<std::string, NodeId> ids_in_whole_;            // By output.
  absl::flat_hash_map<std::string, bool> portable_;                  // Whether it is large.
};

}  // namespace memplan::stages
