#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include <memplan/schema.h>

namespace memplan {

// A model with its functions inlined, in which no two tensors have one name, at any depth. Plans
// name the tensors of their stages so, which makes this a part of their format.
class ExpandedModel {
 public:
  static absl::StatusOr<std::unique_ptr<ExpandedModel>> of(const onnx::ModelProto& model);

  const onnx::ModelProto& proto() const { return proto_; }
  // Null if no node of the graph, or of an If, Loop or Scan within it, gives that tensor.
  const onnx::NodeProto* producer_of(const std::string& name) const;
  bool is_initializer(const std::string& name) const;

  // Those nodes as a model of their own, with the initializers that they read. An input without a
  // type has the one that the model declares.
  absl::StatusOr<onnx::ModelProto> extract(const std::vector<const onnx::NodeProto*>& nodes,
                                           const std::vector<StageValue>& inputs,
                                           const std::vector<std::string>& outputs) const;
  // The model that a stage's plan is for. `run` is the instruction that runs it.
  absl::StatusOr<onnx::ModelProto> extract(const Profile& profile, const Instruction& run) const;

 private:
  ExpandedModel() = default;
  void index(const onnx::GraphProto& graph);
  void declare(const StageValue& value, onnx::ValueInfoProto& info) const;
  absl::Status add_initializer(const std::string& name, onnx::GraphProto& graph) const;

  onnx::ModelProto proto_;
  absl::flat_hash_map<std::string, const onnx::NodeProto*> producers_;
  absl::flat_hash_map<std::string, const onnx::TensorProto*> initializers_;
  absl::flat_hash_map<std::string, const onnx::SparseTensorProto*> sparse_initializers_;
  absl::flat_hash_map<std::string, const onnx::ValueInfoProto*> declared_;
  absl::flat_hash_map<std::string, const onnx::ValueInfoProto*> graph_inputs_;
};

bool is_control_flow(const onnx::NodeProto& node);  // If, Loop or Scan.

// Nothing for a node that no instruction stands for.
std::optional<Instruction::Kind> kind_of_instruction(const onnx::NodeProto& node);

// A node's inputs, and then what its subgraphs read from outside, each once.
std::vector<std::string> names_read_by(const onnx::NodeProto& node);

// Those of a subgraph's inputs that are not initializers.
std::vector<std::string> formal_inputs_of(const onnx::GraphProto& graph);

const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, absl::string_view name);

// Of a node that an instruction stands for, in the order of Instruction::blocks. Null if missing.
std::vector<const onnx::GraphProto*> blocks_of(const onnx::NodeProto& node);

}  // namespace memplan
