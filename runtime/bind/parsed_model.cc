#include "runtime/bind/parsed_model.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/deciding_constants.h"
#include "schema/onnx/fingerprint.h"
#include "schema/onnx/proto_walk.h"
#include "schema/onnx/tensor_data.h"
#include "schema/plan/describe.h"

namespace memplan::session {
namespace {

// Later versions add nothing that the kernels use, and ONNX Runtime refuses what it has not heard
// of.
constexpr std::int64_t kIrVersion = 10;

}  // namespace

ParsedModel::ParsedModel(const onnx::ModelProto& model, ModelSource own_source,
                         const DeviceResolvedMemSchema& plan, MakeUpWeight make_up)
    : proto(model), source(std::move(own_source)), schema(plan), make_up_(std::move(make_up)) {
  for (TensorId id = 0; id < std::ssize(schema.tensors); ++id) ids_.emplace(name(id), id);
}

absl::Status ParsedModel::check_match() const {
  const std::uint64_t fingerprint = fingerprint_of(proto, source);
  if (fingerprint != schema.fingerprint) {
    return refused("the plan is for another graph: its fingerprint is ",
                   format_fingerprint(schema.fingerprint), " and the model's is ",
                   format_fingerprint(fingerprint));
  }
  const auto is_named = [&](TensorId id, const std::string& name) {
    return id == kNoTensor ? name.empty() : schema.tensors[id].name == name;
  };
  const auto is_same = [&](const NodeInfo& planned, const onnx::NodeProto& node) {
    return planned.op == qualified_op(node) &&
           std::ranges::equal(planned.inputs, node.input(), is_named) &&
           std::ranges::equal(planned.outputs, node.output(), is_named);
  };
  if (!std::ranges::equal(schema.nodes, proto.graph().node(), is_same))
    return refused("the plan lists other nodes or tensors than the model has");
  MEMPLAN_RETURN_IF_ERROR(check_needs_no_list(proto, source, schema));
  return check_deciding_constants(proto, source, schema);
}

TensorId ParsedModel::find(absl::string_view name) const {
  const auto found = ids_.find(name);
  return found != ids_.end() ? found->second : kNoTensor;
}

absl::StatusOr<std::string> ParsedModel::bytes_of(const onnx::TensorProto& tensor) const {
  absl::StatusOr<std::string> bytes = load_tensor_bytes(tensor, source);
  if (absl::IsNotFound(bytes.status()) && make_up_) return make_up_(tensor);
  MEMPLAN_RETURN_IF_ERROR(with_context("weight " + quote(tensor.name()), bytes.status()));
  return bytes;
}

absl::Status ParsedModel::embed(onnx::TensorProto& tensor) const {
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

absl::Status ParsedModel::embed(onnx::SparseTensorProto& tensor) const {
  MEMPLAN_RETURN_IF_ERROR(embed(*tensor.mutable_values()));
  return embed(*tensor.mutable_indices());
}

absl::Status ParsedModel::embed(onnx::NodeProto& node) const {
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

absl::Status ParsedModel::embed(onnx::GraphProto& graph) const {
  for (auto& tensor : *graph.mutable_initializer()) MEMPLAN_RETURN_IF_ERROR(embed(tensor));
  for (auto& tensor : *graph.mutable_sparse_initializer()) MEMPLAN_RETURN_IF_ERROR(embed(tensor));
  for (auto& node : *graph.mutable_node()) MEMPLAN_RETURN_IF_ERROR(embed(node));
  return absl::OkStatus();
}

absl::StatusOr<onnx::ModelProto> ParsedModel::empty_copy() const {
  onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.mutable_graph()->set_name("memplan");
  *model.mutable_opset_import() = proto.opset_import();
  *model.mutable_functions() = proto.functions();
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    for (onnx::NodeProto& inner : *function.mutable_node()) MEMPLAN_RETURN_IF_ERROR(embed(inner));
  }
  return model;
}

std::vector<TensorId> reads_of(const NodeInfo& node) {
  std::vector<TensorId> reads = node.inputs;
  std::erase(reads, kNoTensor);
  reads.insert(reads.end(), node.captures.begin(), node.captures.end());
  return reads;
}

std::vector<TensorId> outputs_of(const NodeInfo& node) {
  std::vector<TensorId> outputs = node.outputs;
  std::erase(outputs, kNoTensor);
  return outputs;
}

}  // namespace memplan::session
