#include "runtime/adapters/session/weights.h"

#include "planner/read/tensor_data.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {

absl::StatusOr<std::string> WeightReader::bytes_of(const onnx::TensorProto& tensor) const {
  absl::StatusOr<std::string> bytes = load_tensor_bytes(tensor, source);
  if (absl::IsNotFound(bytes.status()) && make_up) return make_up(tensor);
  MEMPLAN_RETURN_IF_ERROR(with_context("weight " + quote(tensor.name()), bytes.status()));
  return bytes;
}

absl::Status WeightReader::embed(onnx::TensorProto& tensor) const {
  if (tensor.data_location() != onnx::TensorProto::EXTERNAL) {
    MEMPLAN_ASSIGN_OR_RETURN(tensor, restore_skipped(tensor, source));
    return absl::OkStatus();
  }
  MEMPLAN_ASSIGN_OR_RETURN(std::string bytes, bytes_of(tensor));
  tensor.set_raw_data(std::move(bytes));
  tensor.clear_data_location();
  tensor.clear_external_data();
  return absl::OkStatus();
}

absl::Status WeightReader::embed(onnx::SparseTensorProto& tensor) const {
  MEMPLAN_RETURN_IF_ERROR(embed(*tensor.mutable_values()));
  return embed(*tensor.mutable_indices());
}

absl::Status WeightReader::embed(onnx::NodeProto& node) const {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_t()) MEMPLAN_RETURN_IF_ERROR(embed(*attribute.mutable_t()));
    if (attribute.has_sparse_tensor())
      MEMPLAN_RETURN_IF_ERROR(embed(*attribute.mutable_sparse_tensor()));
    if (attribute.has_g()) MEMPLAN_RETURN_IF_ERROR(embed(*attribute.mutable_g()));
    for (onnx::TensorProto& tensor : *attribute.mutable_tensors())
      MEMPLAN_RETURN_IF_ERROR(embed(tensor));
    for (onnx::GraphProto& graph : *attribute.mutable_graphs())
      MEMPLAN_RETURN_IF_ERROR(embed(graph));
  }
  return absl::OkStatus();
}

absl::Status WeightReader::embed(onnx::GraphProto& graph) const {
  for (auto& tensor : *graph.mutable_initializer()) MEMPLAN_RETURN_IF_ERROR(embed(tensor));
  for (auto& tensor : *graph.mutable_sparse_initializer()) MEMPLAN_RETURN_IF_ERROR(embed(tensor));
  for (auto& node : *graph.mutable_node()) MEMPLAN_RETURN_IF_ERROR(embed(node));
  return absl::OkStatus();
}

}  // namespace memplan::session
