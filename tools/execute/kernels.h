#pragma once

#include <map>
#include <string>
#include <vector>

#include "planner/read/model.h"
#include "tools/execute/ort.h"

namespace memplan::execute {

using Values = std::vector<Value>;  // By TensorId.

// A model's nodes as ONNX Runtime kernels, one by one or all together. Throws.
class Kernels {
 public:
  explicit Kernels(const Model& model);

  // The initializers, with weights that are absent filled in.
  const Values& constants() const { return constants_; }

  // Returns the outputs that are present. Those given in `outputs` are written where they are.
  std::vector<Value> run_node(NodeId id, const Values& values, std::vector<Value> outputs);

  // Only the graph's outputs are set in the result.
  Values run_whole(const Values& values) const;

 private:
  void load_initializers();
  onnx::NodeProto prepared(NodeId id) const;

  const Model& model_;
  onnx::ModelProto shell_;  // Opsets and functions, but no graph.
  Values constants_;
  std::map<std::string, Session> sessions_;  // Equal nodes share one.
};

}  // namespace memplan::execute
