#include "runtime/bind/constants.h"

#include <algorithm>
#include <set>

#include "runtime/ort/ort_values.h"
#include "schema/base/errors.h"
#include "schema/onnx/prepacked_forms.h"
#include "schema/onnx/small_models.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/streaming.h"

namespace memplan::session {
namespace {

constexpr Bytes kWeightAlignment = 256;
constexpr NodeId kNoProducer = -1;

Bytes dense_bytes(const onnx::TensorProto& tensor) {
  return tensor_bytes(static_cast<DatumType>(tensor.data_type()), tensor.dims()).value_or(0);
}

// ONNX Runtime is given such a weight in memory. If it is to use that without a copy, it still
// checks that the file exists, from the root folder. Reading the empty one would be an error.
void declare_location(onnx::TensorProto& tensor, const std::optional<RawData>& raw) {
  const auto add = [&](const char* key, std::string value) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(std::move(value));
  };
  const bool is_in_file = raw && !raw->path.empty();
  add("location", is_in_file ? raw->path.substr(1) : "dev/null");
  if (is_in_file) add("offset", std::to_string(raw->range.offset));
}

absl::StatusOr<std::vector<DeviceTensor>> run_once(const Provider& provider,
                                                   const onnx::ModelProto& model,
                                                   absl::Span<const DeviceTensor> inputs) {
  const OrtLibrary& ort = *provider.ort;
  MEMPLAN_ASSIGN_OR_RETURN(const auto session, PlainSession::open(provider, model, {}));
  std::vector<Owned<OrtValue>> owners;
  std::vector<const OrtValue*> values;
  std::vector<const char*> input_names;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    MEMPLAN_ASSIGN_OR_RETURN(owners.emplace_back(), to_ort(ort, SessionValue::of(inputs[i])));
    values.push_back(owners.back().get());
    input_names.push_back(model.graph().input(i).name().c_str());
  }
  std::vector<const char*> output_names;
  for (const auto& output : model.graph().output()) output_names.push_back(output.name().c_str());
  std::vector<OrtValue*> made(output_names.size());
  const absl::Status status =
      session->run(nullptr, input_names, values.data(), output_names, made.data());
  owners.clear();
  for (OrtValue* value : made) owners.emplace_back(value, Release{ort.api().ReleaseValue});
  MEMPLAN_RETURN_IF_ERROR(status);
  std::vector<DeviceTensor> outputs;
  for (Owned<OrtValue>& value : owners) {
    MEMPLAN_ASSIGN_OR_RETURN(const SessionValue own, from_ort(ort, value.get(), copy_on_host));
    if (!own.holds_numbers()) return refused("the plan folds what is not a tensor of numbers");
    outputs.push_back(own.owner);
    value.reset();
  }
  return outputs;
}

}  // namespace

Constants::Constants(const ParsedModel& model, CompiledWeights compiled)
    : model_(model),
      compiled_(std::move(compiled)),
      producers_(model.schema.tensors.size(), kNoProducer),
      stored_(producers_.size()) {
  const onnx::GraphProto& graph = model.proto.graph();
  for (const onnx::TensorProto& tensor : graph.initializer())
    stored_.at(model.find(tensor.name())) = &tensor;
  for (const onnx::SparseTensorProto& tensor : graph.sparse_initializer())
    sparse_[model.find(tensor.values().name())] = &tensor;
  for (NodeId id = 0; id < graph.node_size(); ++id) {
    const NodeInfo& node = model.schema.nodes[id];
    for (const TensorId output : outputs_of(node)) {
      producers_[output] = id;
      const auto& attributes = model.node(id).attribute();
      if (node.is_constant() && attributes.size() == 1 && attributes[0].has_t())
        stored_[output] = &attributes[0].t();
    }
  }
}

bool Constants::is_folded(TensorId id) const {
  return producers_[id] != kNoProducer && !model_.schema.nodes[producers_[id]].is_constant();
}

onnx::TensorProto Constants::declaration_of(TensorId id) const {
  onnx::TensorProto tensor;
  tensor.set_name(model_.name(id));
  if (const onnx::TensorProto* stored = stored_[id]) {
    tensor.set_data_type(stored->data_type());
    *tensor.mutable_dims() = stored->dims();
  } else if (const auto folded = folded_.find(id); folded != folded_.end()) {
    tensor.set_data_type(static_cast<int>(folded->second.dtype()));
    tensor.mutable_dims()->Assign(folded->second.shape().begin(), folded->second.shape().end());
  }
  return tensor;
}

bool Constants::is_large(TensorId id) const {
  return is_mapped_by_ort(id) || dense_bytes(declaration_of(id)) > kLargestSmallConstant;
}

// Shape inference cannot read external data, and reads only short lists of integers.
bool Constants::is_mapped_by_ort(TensorId id) const {
  const onnx::TensorProto* stored = stored_[id];
  if (!is_compiled() || stored == nullptr || stored->data_location() != onnx::TensorProto::EXTERNAL)
    return false;
  const bool may_be_shape = stored->data_type() == onnx::TensorProto::INT64 ||
                            stored->data_type() == onnx::TensorProto::INT32;
  return !may_be_shape || dense_bytes(*stored) > kLargestSmallConstant;
}

std::optional<RawData> Constants::raw_data(TensorId id) const {
  return stored_[id] != nullptr ? find_raw_data(*stored_[id], model_.source) : std::nullopt;
}

absl::StatusOr<std::vector<FileRange>> Constants::prepacked_ranges(TensorId id) const {
  std::vector<FileRange> ranges;
  onnx::TensorProto tensor = *stored_[id];
  MEMPLAN_RETURN_IF_ERROR(place_prepacked_forms(
      tensor, [&](FileRange range) { return ranges.emplace_back(range).offset; }));
  return ranges;
}

absl::Status Constants::add_to(onnx::GraphProto& graph, TensorId id, bool as_input) const {
  if (is_large(id)) {
    onnx::TensorProto tensor = declaration_of(id);
    if (as_input) {
      add_tensor_input(graph, tensor.name(), static_cast<DatumType>(tensor.data_type()),
                       ShapeView(tensor.dims()));
      return absl::OkStatus();
    }
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    if (is_mapped_by_ort(id)) {
      *tensor.mutable_external_data() = stored_[id]->external_data();
    } else {
      declare_location(tensor, is_compiled() ? std::nullopt : raw_data(id));
    }
    *graph.add_initializer() = std::move(tensor);
    return absl::OkStatus();
  }
  if (const onnx::TensorProto* stored = stored_[id]) {
    onnx::TensorProto& tensor = *graph.add_initializer();
    tensor = *stored;
    MEMPLAN_RETURN_IF_ERROR(model_.embed(tensor));
    tensor.set_name(model_.name(id));
    return absl::OkStatus();
  }
  if (const auto folded = folded_.find(id); folded != folded_.end()) {
    onnx::TensorProto& tensor = *graph.add_initializer();
    tensor = declaration_of(id);
    tensor.set_raw_data(folded->second.data(), folded->second.bytes());
    return absl::OkStatus();
  }
  if (const auto sparse = sparse_.find(id); sparse != sparse_.end()) {
    onnx::SparseTensorProto& tensor = *graph.add_sparse_initializer();
    tensor = *sparse->second;
    return model_.embed(tensor);
  }
  if (producers_[id] == kNoProducer || is_folded(id))
    return refused("the plan takes a tensor for a constant that is not one");
  // ONNX Runtime makes an initializer of a Constant node of any kind.
  onnx::NodeProto& constant = *graph.add_node();
  constant = model_.node(producers_[id]);
  return model_.embed(constant);
}

absl::StatusOr<std::vector<DeviceTensor>> Constants::load(absl::Span<const TensorId> ids) const {
  Bytes total = 0;
  for (const TensorId id : ids) {
    if (stored_[id] != nullptr) total += round_up(dense_bytes(*stored_[id]), kWeightAlignment);
  }
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceTensor block,
                           DeviceTensor::allocate(Device::host(), total + kWeightAlignment));
  std::vector<DeviceTensor> tensors;
  Bytes offset = 0;
  for (const TensorId id : ids) {
    const onnx::TensorProto* stored = stored_[id];
    if (stored == nullptr) {
      tensors.push_back(folded_.at(id));
      continue;
    }
    MEMPLAN_ASSIGN_OR_RETURN(const std::string bytes, model_.bytes_of(*stored));
    MEMPLAN_ASSIGN_OR_RETURN(
        tensors.emplace_back(),
        block.view(offset, static_cast<DatumType>(stored->data_type()), stored->dims()));
    std::ranges::copy(bytes, tensors.back().data_as<char>());
    offset += round_up(std::ssize(bytes), kWeightAlignment);
  }
  return tensors;
}

absl::StatusOr<std::optional<SessionValue>> Constants::initializer(TensorId id) const {
  if (stored_[id] == nullptr) return std::nullopt;
  if (stored_[id]->data_type() != onnx::TensorProto::STRING) {
    MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DeviceTensor> loaded, load({id}));
    return SessionValue::of(loaded.front());
  }
  onnx::TensorProto tensor = *stored_[id];
  MEMPLAN_RETURN_IF_ERROR(model_.embed(tensor));
  return SessionValue{.dtype = DatumType::kString,
                      .shape = {tensor.dims().begin(), tensor.dims().end()},
                      .strings = {tensor.string_data().begin(), tensor.string_data().end()}};
}

// The nodes that `outputs` come from. `inputs` gets the large constants that those read.
absl::StatusOr<onnx::ModelProto> Constants::folding_model(absl::Span<const TensorId> outputs,
                                                          std::vector<TensorId>& inputs) const {
  std::set<NodeId> nodes;
  std::set<TensorId> sources;
  std::vector<TensorId> pending(outputs.begin(), outputs.end());
  while (!pending.empty()) {
    const TensorId id = pending.back();
    pending.pop_back();
    if (!is_folded(id)) {
      sources.insert(id);
    } else if (nodes.insert(producers_[id]).second) {
      std::ranges::copy(reads_of(model_.schema.nodes[producers_[id]]), std::back_inserter(pending));
    }
  }
  MEMPLAN_ASSIGN_OR_RETURN(onnx::ModelProto model, model_.empty_copy());
  onnx::GraphProto& graph = *model.mutable_graph();
  for (const TensorId id : sources) {
    MEMPLAN_RETURN_IF_ERROR(add_to(graph, id, /*as_input=*/true));
    if (is_large(id)) inputs.push_back(id);
  }
  for (const NodeId id : nodes) {
    onnx::NodeProto& node = *graph.add_node();
    node = model_.node(id);
    MEMPLAN_RETURN_IF_ERROR(model_.embed(node));
  }
  for (const TensorId id : outputs) graph.add_output()->set_name(model_.name(id));
  return model;
}

// As in ONNX Runtime, the CPU folds, unless it lacks a kernel that the GPU has.
absl::Status Constants::fold(const Provider& provider, absl::Span<const TensorId> needed) {
  std::vector<TensorId> outputs;
  std::ranges::copy_if(needed, std::back_inserter(outputs),
                       [&](TensorId id) { return is_folded(id) && !folded_.contains(id); });
  if (outputs.empty()) return absl::OkStatus();
  std::vector<TensorId> inputs;
  MEMPLAN_ASSIGN_OR_RETURN(const onnx::ModelProto model, folding_model(outputs, inputs));
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DeviceTensor> weights, load(inputs));
  Provider cpu = provider;
  MEMPLAN_ASSIGN_OR_RETURN(cpu.stream, DeviceStream::create(Device::host()));
  absl::StatusOr<std::vector<DeviceTensor>> results = run_once(cpu, model, weights);
  if (!results.ok() && provider.device().is_cuda()) results = run_once(provider, model, weights);
  MEMPLAN_RETURN_IF_ERROR(with_context("folding constants", results.status()));
  for (std::size_t i = 0; i < outputs.size(); ++i) folded_[outputs[i]] = (*results)[i];
  return absl::OkStatus();
}

}  // namespace memplan::session
