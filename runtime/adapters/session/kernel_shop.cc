#include "runtime/adapters/session/kernel_shop.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <absl/strings/match.h>

#include "schema/base/errors.h"

namespace memplan::session {
namespace {

// Constants up to this size go into every kernel that reads them, and are compared by content.
constexpr Bytes kSmallConstantBytes = 256;
// Below protobuf's limit. Weights beyond it are fed to the kernel.
constexpr Bytes kMostBytesInKernel = Bytes{3} << 29;

bool prepacks_weights(const std::string& op) {
  constexpr std::array kFamilies = {"MatMul", "Gemm", "Attention",   "LSTM",
                                    "GRU",    "MoE",  "QLinearConv", "ConvTranspose"};
  return std::ranges::any_of(kFamilies,
                             [&](const char* family) { return absl::StrContains(op, family); });
}

// A small request's time goes on streaming the prepacked weights, which is faster from huge pages.
// So they lie side by side in one segment, of which the unused part never becomes resident.
std::shared_ptr<internal::CachingAllocator> pool_for_weights(
    const DeviceResolvedMemSchema& schema) {
  Bytes bytes = 0;
  for (const TensorSlot& slot : schema.profiles.front().tensors) {
    if (slot.placement == Placement::kConstant)
      bytes = std::min(bytes + slot.bytes, kMostBytesInKernel);
  }
  constexpr Bytes kVectorBytes = 64;
  return internal::CachingAllocator::create(
      {.device = Device::host(), .alignment = kVectorBytes}, nullptr,
      {.wants_huge_pages = true, .least_segment_bytes = bytes + bytes / 16});
}

bool is_dense(const onnx::TensorProto& tensor) {
  return bit_width(static_cast<DatumType>(tensor.data_type())) > 0;
}

}  // namespace

std::vector<TensorId> present_outputs(const NodeInfo& node) {
  std::vector<TensorId> outputs = node.outputs;
  std::erase(outputs, kNoTensor);
  return outputs;
}

// A node as a graph, so far without its large weights.
struct KernelShop::Draft {
  onnx::GraphProto graph;
  std::vector<TensorId> feeds;
  std::vector<std::pair<TensorId, std::string>> weights;
  bool has_body = false;
};

KernelShop::KernelShop(const Recipe& recipe)
    : recipe_(recipe),
      functions_(recipe.model),
      prepacked_(pool_for_weights(recipe.schema)),
      stored_(recipe.schema.tensors.size()),
      readers_(stored_.size()),
      is_kept_(stored_.size()),
      constants_(stored_.size()) {
  for (const NodeInfo& node : recipe.schema.nodes)
    for_each_read(node, [&](TensorId tensor) { ++readers_[tensor]; });
}

absl::StatusOr<KernelShop> KernelShop::open(const Recipe& recipe) {
  KernelShop shop(recipe);
  MEMPLAN_RETURN_IF_ERROR(shop.find_constants());
  return shop;
}

absl::Status KernelShop::find_constants() {
  const onnx::GraphProto& graph = recipe_.model.graph();
  absl::flat_hash_map<absl::string_view, TensorId> ids;
  for (TensorId id = 0; id < std::ssize(stored_); ++id) ids[recipe_.schema.tensors[id].name] = id;
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (!input.type().has_tensor_type()) types_[ids.at(input.name())] = input.type();
  }
  for (const onnx::NodeProto& node : graph.node()) {
    const bool holds_tensor =
        qualified_op(node) == "Constant" && node.attribute_size() == 1 && node.output_size() == 1;
    if (holds_tensor && is_dense(node.attribute(0).t()) && ids.contains(node.output(0)))
      stored_[ids.at(node.output(0))] = &node.attribute(0).t();
  }
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (is_dense(tensor)) {
      stored_[ids.at(tensor.name())] = &tensor;
      continue;
    }
    onnx::GraphProto holder;
    *holder.add_initializer() = tensor;
    MEMPLAN_RETURN_IF_ERROR(unpack(ids.at(tensor.name()), std::move(holder), tensor.name()));
  }
  for (const onnx::SparseTensorProto& tensor : graph.sparse_initializer()) {
    onnx::GraphProto holder;
    *holder.add_sparse_initializer() = tensor;
    MEMPLAN_RETURN_IF_ERROR(
        unpack(ids.at(tensor.values().name()), std::move(holder), tensor.values().name()));
  }
  return absl::OkStatus();
}

// Strings and sparse tensors are left for ONNX Runtime to read.
absl::Status KernelShop::unpack(TensorId id, onnx::GraphProto graph, const std::string& name) {
  onnx::NodeProto& identity = *graph.add_node();
  identity.set_op_type("Identity");
  identity.add_input(name);
  identity.add_output(name + " unpacked");
  graph.add_output()->set_name(identity.output(0));
  onnx::ModelProto model;
  model.add_opset_import()->set_version(16);
  MEMPLAN_RETURN_IF_ERROR(recipe_.weights.embed(graph));
  *model.mutable_graph() = std::move(graph);
  MEMPLAN_ASSIGN_OR_RETURN(const auto kernel,
                           Kernel::create(recipe_.ort, std::move(model), /*has_one_thread=*/true));
  return kernel->run({}, {&constants_[id]});
}

absl::Status KernelShop::load(TensorId constant) {
  Value& value = constants_[constant];
  if (!value.is_set()) {
    const onnx::TensorProto* tensor = stored_[constant];
    if (tensor == nullptr) return refused("the plan takes a tensor for a constant that is not one");
    MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, recipe_.weights.bytes_of(*tensor));
    value = allocate_value(static_cast<DatumType>(tensor->data_type()), tensor->dims());
    std::memcpy(value.data, bytes.data(), bytes.size());
  }
  // Now, since threads will share it.
  return recipe_.ort.wrap(value).status();
}

absl::Status KernelShop::keep(TensorId constant) {
  is_kept_[constant] = true;
  return load(constant);
}

void KernelShop::drop_unless_kept(TensorId constant) {
  if (!is_kept_[constant]) constants_[constant] = {};
}

absl::StatusOr<onnx::TensorProto> KernelShop::as_initializer(TensorId constant,
                                                             const std::string& name) const {
  onnx::TensorProto tensor;
  tensor.set_name(name);
  if (const onnx::TensorProto* stored = stored_[constant]) {
    tensor.set_data_type(stored->data_type());
    *tensor.mutable_dims() = stored->dims();
    MEMPLAN_ASSIGN_OR_RETURN(*tensor.mutable_raw_data(), recipe_.weights.bytes_of(*stored));
    return tensor;
  }
  const Value& value = constants_[constant];
  tensor.set_data_type(static_cast<int>(value.dtype));
  tensor.mutable_dims()->Assign(value.shape.begin(), value.shape.end());
  tensor.mutable_raw_data()->resize(value.bytes);
  copy_bytes(value, tensor.mutable_raw_data()->data());
  return tensor;
}

bool KernelShop::goes_into_kernel(TensorId constant, const NodeInfo& node, Bytes held) const {
  if (recipe_.is_observed || (stored_[constant] == nullptr && !constants_[constant].is_dense()))
    return false;
  const Bytes bytes = slot(constant).bytes;
  return bytes <= kSmallConstantBytes || (held + bytes <= kMostBytesInKernel &&
                                          (readers_[constant] == 1 || prepacks_weights(node.op)));
}

onnx::TypeProto KernelShop::type_of(TensorId tensor) const {
  const auto known = types_.find(tensor);
  return known != types_.end() ? known->second : tensor_type(slot(tensor).dtype);
}

absl::StatusOr<KernelShop::Draft> KernelShop::draft(NodeId id,
                                                    const std::vector<bool>& is_constant) const {
  const NodeInfo& node = recipe_.schema.nodes[id];
  Draft draft;
  onnx::NodeProto& proto = *draft.graph.add_node();
  proto = recipe_.model.graph().node(static_cast<int>(id));
  proto.clear_name();
  proto.clear_doc_string();
  proto.clear_metadata_props();
  MEMPLAN_RETURN_IF_ERROR(recipe_.weights.embed(proto));
  draft.has_body = functions_.called_by(proto) != nullptr;
  for_each_subgraph(proto, [&](const onnx::GraphProto&) { draft.has_body = true; });

  std::vector<TensorId> reads;
  for_each_read(node, [&](TensorId tensor) {
    if (std::ranges::count(reads, tensor) == 0) reads.push_back(tensor);
  });
  // Numbered names make equal nodes equal; subgraphs, though, capture by name.
  const auto name_of = [&](TensorId tensor, const char* kind, const std::vector<TensorId>& among) {
    if (tensor == kNoTensor) return std::string();
    return draft.has_body ? recipe_.schema.tensors[tensor].name
                          : absl::StrCat(kind, std::ranges::find(among, tensor) - among.begin());
  };
  for (int i = 0; i < proto.input_size(); ++i)
    proto.set_input(i, name_of(node.inputs[i], "input ", reads));
  for (int i = 0; i < proto.output_size(); ++i) {
    proto.set_output(i, name_of(node.outputs[i], "output ", node.outputs));
    if (node.outputs[i] != kNoTensor) draft.graph.add_output()->set_name(proto.output(i));
  }
  Bytes held = 0;
  for (const TensorId tensor : reads) {
    const std::string name = name_of(tensor, "input ", reads);
    if (is_constant.empty() || !is_constant[tensor] || !goes_into_kernel(tensor, node, held)) {
      draft.feeds.push_back(tensor);
      onnx::ValueInfoProto& input = *draft.graph.add_input();
      input.set_name(name);
      *input.mutable_type() = type_of(tensor);
    } else if (slot(tensor).bytes <= kSmallConstantBytes) {
      MEMPLAN_ASSIGN_OR_RETURN(*draft.graph.add_initializer(), as_initializer(tensor, name));
    } else {
      draft.weights.emplace_back(tensor, name);
      held += slot(tensor).bytes;
    }
  }
  return draft;
}

absl::StatusOr<std::shared_ptr<const Kernel>> KernelShop::build(Draft& draft) const {
  onnx::ModelProto model;
  *model.mutable_opset_import() = recipe_.model.opset_import();
  if (draft.has_body) *model.mutable_functions() = recipe_.model.functions();
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    for (onnx::NodeProto& node : *function.mutable_node())
      MEMPLAN_RETURN_IF_ERROR(recipe_.weights.embed(node));
  }
  *model.mutable_graph() = std::move(draft.graph);
  for (const auto& [tensor, name] : draft.weights) {
    MEMPLAN_ASSIGN_OR_RETURN(*model.mutable_graph()->add_initializer(),
                             as_initializer(tensor, name));
  }
  KernelMemory memory({}, *prepacked_);
  memory.begin_call(/*may_lend=*/false);
  MEMPLAN_ASSIGN_OR_RETURN(auto kernel,
                           Kernel::create(recipe_.ort, std::move(model), recipe_.has_one_thread));
  return kernel;
}

absl::StatusOr<KernelCall> KernelShop::make_call(NodeId id, const std::vector<bool>& is_constant) {
  MEMPLAN_ASSIGN_OR_RETURN(Draft made, draft(id, is_constant));
  std::string key = made.graph.SerializeAsString();
  for (const auto& [tensor, name] : made.weights) absl::StrAppend(&key, " ", name, "=", tensor);
  // Each node has random draws of its own.
  const std::string& op = made.graph.node(0).op_type();
  if (made.has_body || is_random_op(op) || op.ends_with("Dropout"))
    absl::StrAppend(&key, " node ", id);
  std::shared_ptr<const Kernel>& kernel = kernels_[key];
  if (kernel == nullptr) {
    MEMPLAN_ASSIGN_OR_RETURN(kernel, build(made));
  }
  const std::vector<TensorId> outputs = present_outputs(recipe_.schema.nodes[id]);
  for (std::size_t i = 0; i < outputs.size(); ++i) types_[outputs[i]] = kernel->output_type(i);
  return KernelCall{kernel, std::move(made.feeds)};
}

absl::Status KernelShop::fold(NodeId id) {
  const std::vector<TensorId> outputs = present_outputs(recipe_.schema.nodes[id]);
  if (outputs.empty() || stored_[outputs[0]] != nullptr || constants_[outputs[0]].is_set())
    return absl::OkStatus();
  MEMPLAN_ASSIGN_OR_RETURN(const KernelCall call, make_call(id, {}));
  std::vector<Value*> fed;
  for (const TensorId input : call.feeds) {
    MEMPLAN_RETURN_IF_ERROR(load(input));
    fed.push_back(&constants_[input]);
  }
  std::vector<Value*> made;
  made.reserve(outputs.size());
  for (const TensorId output : outputs) made.push_back(&constants_[output]);
  return call.kernel->run(fed, made);
}

}  // namespace memplan::session
