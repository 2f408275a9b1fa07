#pragma once

#include <map>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "planner/split/formula_reach.h"

namespace memplan::split {

inline constexpr const char* kJoinOperator = "Concat";  // Of the pieces of a result.

void set_attribute(onnx::NodeProto& node, const std::string& name, std::int64_t value);
void set_attribute(onnx::NodeProto& node, const std::string& name,
                   const std::vector<std::int64_t>& values);
void remove_attribute(onnx::NodeProto& node, const std::string& name);

// Appends nodes to a graph, and among them those that compute formulas from the inputs' shapes.
class NodeWriter {
 public:
  // No name of the model may start with `prefix`.
  NodeWriter(const Model& model, const SymbolicShapes& symbolic, FormulaReach& reach,
             std::string prefix, onnx::GraphProto& graph);

  int opset() const { return opset_; }
  const FormulaReach& reach() const { return reach_; }
  std::string new_name(const std::string& hint);

  onnx::NodeProto& add_copy(const onnx::NodeProto& node);
  // It has one output, with a new name.
  onnx::NodeProto& add(const std::string& op, const std::vector<std::string>& inputs);
  std::string result_of(const std::string& op, const std::vector<std::string>& inputs) {
    return add(op, inputs).output(0);
  }
  // Engines fuse and lay out only what they know the shape of.
  void declare(const std::string& name, DatumType dtype, const Formulas& dims);

  // These give the name of an int64 vector, which is computed only once.
  std::string constant(const std::vector<std::int64_t>& values);
  std::string list(const Formulas& values);
  std::string step(FormulaId id);
  std::string shape_of(TensorId input);
  std::string dim_of(TensorId input, std::int64_t axis);
  std::string is_less(const std::string& a, const std::string& b);
  std::string joined(const std::vector<std::string>& vectors);

  // For an attribute.
  std::vector<std::int64_t> constants(const Formulas& values);

  // Says that the graph is of no use, as when a formula is out of reach. Writing goes on.
  void give_up() { ++failures_; }
  int failures() const { return failures_; }

 private:
  std::string compute(FormulaId id);
  std::string read_dim(const FormulaReach::Source& source);
  std::string divide(const FormulaStep& own);
  std::string choose_by_size(const FormulaStep& own);
  std::string cast(const std::string& name, onnx::TensorProto::DataType type);

  const Graph& source_;
  const Domain& domain_;
  FormulaReach& reach_;
  const std::string prefix_;
  const int opset_;
  const bool hides_image_sizes_;
  onnx::GraphProto& graph_;
  int names_ = 0;
  int failures_ = 0;
  std::map<std::vector<std::int64_t>, std::string> constants_;
  std::map<std::vector<std::string>, std::string> joins_;
  std::map<FormulaId, std::string> steps_;
  std::map<TensorId, std::string> shapes_;
  std::map<std::pair<TensorId, std::int64_t>, std::string> dims_;
};

}  // namespace memplan::split
