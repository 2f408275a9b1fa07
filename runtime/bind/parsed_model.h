#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include <memplan/schema.h>

#include "schema/onnx/model_source.h"

namespace memplan::session {

// A model that was parsed without its weights, and the plan that was made for it. It borrows both.
class ParsedModel {
 public:
  // Stands in for external data that is absent. Without it, that is an error.
  using MakeUpWeight = std::function<std::string(const onnx::TensorProto&)>;

  ParsedModel(const onnx::ModelProto& model, ModelSource own_source,
              const DeviceResolvedMemSchema& plan, MakeUpWeight make_up = nullptr);

  // OK if the plan was made for this model. Nothing else may be called otherwise.
  absl::Status check_match() const;

  const onnx::NodeProto& node(NodeId id) const { return proto.graph().node(static_cast<int>(id)); }
  const std::string& name(TensorId id) const { return schema.tensors[id].name; }
  TensorId find(absl::string_view name) const;  // kNoTensor if there is none.

  absl::StatusOr<std::string> bytes_of(const onnx::TensorProto& tensor) const;
  // These put the contents of every constant within, at any depth, into the message itself.
  absl::Status embed(onnx::TensorProto& tensor) const;
  absl::Status embed(onnx::SparseTensorProto& tensor) const;
  absl::Status embed(onnx::NodeProto& node) const;
  absl::Status embed(onnx::GraphProto& graph) const;

  // A model with its operator sets and functions, and an empty graph.
  absl::StatusOr<onnx::ModelProto> empty_copy() const;

  const onnx::ModelProto& proto;
  const ModelSource source;
  const DeviceResolvedMemSchema& schema;

 private:
  MakeUpWeight make_up_;
  absl::flat_hash_map<absl::string_view, TensorId> ids_;
};

// Its inputs and what its subgraphs capture, and its outputs, without the absent ones.
std::vector<TensorId> reads_of(const NodeInfo& node);
std::vector<TensorId> outputs_of(const NodeInfo& node);

}  // namespace memplan::session
