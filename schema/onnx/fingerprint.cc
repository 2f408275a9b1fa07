#include "schema/onnx/fingerprint.h"

#include <algorithm>
#include <bit>
#include <string_view>

#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>

#include "schema/onnx/proto_walk.h"
#include "schema/onnx/tensor_data.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

constexpr Bytes kSmallConstantBytes = 512;
using Names = absl::flat_hash_set<std::string_view>;

// The inputs, as a bit mask, whose values decide a shape or a view.
unsigned shape_operands(const onnx::NodeProto& node) {
  static const auto* const masks =
      new absl::flat_hash_map<std::string_view, unsigned>{{"Reshape", 0b10},
                                                          {"Expand", 0b10},
                                                          {"Tile", 0b10},
                                                          {"TopK", 0b10},
                                                          {"Split", 0b10},
                                                          {"Squeeze", 0b10},
                                                          {"Unsqueeze", 0b10},
                                                          {"Upsample", 0b10},
                                                          {"OneHot", 0b10},
                                                          {"Compress", 0b10},
                                                          {"CenterCropPad", 0b10},
                                                          {"AffineGrid", 0b10},
                                                          {"Slice", 0b11110},
                                                          {"Pad", 0b1010},
                                                          {"Resize", 0b1110},
                                                          {"Range", 0b111},
                                                          {"ConstantOfShape", 0b1},
                                                          {"NonZero", 0b1},
                                                          {"Unique", 0b1},
                                                          {"If", 0b1},
                                                          {"Loop", 0b11},
                                                          {"Dropout", 0b100},
                                                          {"MaxUnpool", 0b100},
                                                          {"Col2Im", 0b110},
                                                          {"DFT", 0b110},
                                                          {"STFT", 0b1010},
                                                          {"MelWeightMatrix", 0b11},
                                                          {"HannWindow", 0b1},
                                                          {"HammingWindow", 0b1},
                                                          {"BlackmanWindow", 0b1},
                                                          {"GroupQueryAttention", 0b1000000}};
  const auto found = masks->find(node.op_type());
  if (found != masks->end()) return found->second;
  return node.op_type().starts_with("Reduce") ? 0b10 : 0;
}

// Finds the names from which a shape operand is computed without any input data. Scopes are not
// told apart: a clash of names can only add to the result.
class ShapeSources {
 public:
  explicit ShapeSources(const onnx::ModelProto& model) {
    collect(model.graph().node());
    for (const onnx::FunctionProto& function : model.functions()) collect(function.node());
    mark_data_dependent(model.graph());
    while (!pending_.empty()) {
      const std::string_view name = pending_.back();
      pending_.pop_back();
      if (data_dependent_.contains(name) || !sources_.insert(name).second) continue;
      const auto producer = producers_.find(name);
      if (producer == producers_.end() || reads_only_shape(*producer->second)) continue;
      pending_.insert(pending_.end(), producer->second->input().begin(),
                      producer->second->input().end());
    }
  }

  bool contains(std::string_view name) const { return sources_.contains(name); }
  const Names& names() const { return sources_; }

 private:
  static bool reads_only_shape(const onnx::NodeProto& node) {
    return node.op_type() == "Shape" || node.op_type() == "Size";
  }

  void collect(const NodeList& nodes) {
    for (const onnx::NodeProto& node : nodes) {
      for (const std::string& output : node.output()) producers_[output] = &node;
      const unsigned mask = shape_operands(node);
      for (int i = 0; i < std::min(node.input_size(), 8); ++i) {
        if ((mask >> i & 1) != 0) pending_.push_back(node.input(i));
      }
      for_each_subgraph(node, [&](const onnx::GraphProto& graph) { collect(graph.node()); });
    }
  }

  void mark_data_dependent(const onnx::GraphProto& graph) {
    for (const auto& input : graph.input()) data_dependent_.insert(input.name());
    for (const auto& initializer : graph.initializer()) data_dependent_.erase(initializer.name());
    for (const onnx::NodeProto& node : graph.node()) {
      for_each_subgraph(node, [&](const onnx::GraphProto& inner) { mark_data_dependent(inner); });
      const auto is_data = [&](const std::string& name) {
        return !name.empty() && data_dependent_.contains(name);
      };
      if (reads_only_shape(node) || std::ranges::none_of(node.input(), is_data)) continue;
      data_dependent_.insert(node.output().begin(), node.output().end());
    }
  }

  absl::flat_hash_map<std::string_view, const onnx::NodeProto*> producers_;
  std::vector<std::string_view> pending_;
  Names data_dependent_;
  Names sources_;
};

class Hasher {
 public:
  Hasher(const onnx::ModelProto& model, const ModelSource& source)
      : source_(source), shape_sources_(model) {
    add_each(model.opset_import());
    add(model.graph());
    add_each(model.functions());
  }

  std::uint64_t value() const { return hash_.value(); }

 private:
  template <typename Range>
  void add_each(const Range& items) {
    hash_.add_number(items.size());
    for (const auto& item : items) add(item);
  }

  void add(std::int64_t number) { hash_.add_number(number); }
  void add(float number) { hash_.add_number(std::bit_cast<std::uint32_t>(number)); }
  void add(const std::string& text) { hash_.add_text(text); }

  void add(const onnx::OperatorSetIdProto& opset) {
    add(canonical_domain(opset.domain()));
    add(opset.version());
  }

  void add(const onnx::TensorShapeProto::Dimension& dim) {
    add(dim.has_dim_value() ? dim.dim_value() : std::int64_t{-1});
    add(dim.dim_param());
  }

  void add(const onnx::ValueInfoProto& input) {
    add(input.name());
    hash_.add_number(input.type().value_case());
    hash_.add_number(input.type().tensor_type().elem_type());
    add_each(input.type().tensor_type().shape().dim());
  }

  void add_constant(const onnx::TensorProto& tensor, bool is_shape_source) {
    hash_.add_number(tensor.data_type());
    add_each(tensor.dims());
    if (fingerprint_has_values(tensor, is_shape_source))
      add(load_tensor_bytes(tensor, source_).value_or(""));
  }

  void add(const onnx::TensorProto& initializer) {
    add(initializer.name());
    add_constant(initializer, shape_sources_.contains(initializer.name()));
  }

  void add(const onnx::SparseTensorProto& tensor) {
    add(tensor.values().name());
    hash_.add_number(tensor.values().data_type());
    add_each(tensor.dims());
  }

  void add(const onnx::AttributeProto& attribute, bool may_be_weight = false) {
    add(attribute.name());
    add(attribute.ref_attr_name());
    hash_.add_number(attribute.type());
    add(attribute.i());
    add(attribute.s());
    add_each(attribute.ints());
    add_each(attribute.strings());
    hash_.add_number(attribute.floats_size());
    if (!may_be_weight) {
      add(attribute.f());
      add_each(attribute.floats());
    }
    if (attribute.has_t()) add_constant(attribute.t(), !may_be_weight);
    if (attribute.has_sparse_tensor()) add(attribute.sparse_tensor());
    if (attribute.has_g()) add(attribute.g());
    add_each(attribute.tensors());
    add_each(attribute.graphs());
  }

  void add(const onnx::NodeProto& node) {
    add(qualified_op(node));
    add(node.overload());
    add_each(node.input());
    add_each(node.output());
    const bool may_be_weight = is_constant_node(node) && !node.output().empty() &&
                               !shape_sources_.contains(node.output(0));
    absl::InlinedVector<const onnx::AttributeProto*, 8> attributes;
    for (const auto& attribute : node.attribute()) attributes.push_back(&attribute);
    if (attributes.size() > 1)
      std::ranges::stable_sort(attributes, {}, &onnx::AttributeProto::name);
    hash_.add_number(attributes.size());
    for (const auto* attribute : attributes) add(*attribute, may_be_weight);
  }

  void add(const onnx::GraphProto& graph) {
    add_each(graph.input());
    add_each(graph.initializer());
    add_each(graph.sparse_initializer());
    add_each(graph.node());
    hash_.add_number(graph.output_size());
    for (const auto& output : graph.output()) add(output.name());
  }

  void add(const onnx::FunctionProto& function) {
    add(qualified_op(function.domain(), function.name()));
    add(function.overload());
    add_each(function.opset_import());
    add_each(function.input());
    add_each(function.output());
    add_each(function.attribute_proto());
    add_each(function.node());
  }

  const ModelSource& source_;
  ShapeSources shape_sources_;
  Fnv1a hash_;
};

}  // namespace

bool fingerprint_has_values(const onnx::TensorProto& tensor, bool is_shape_source) {
  const Bytes size =
      internal::tensor_bytes_or_negative(static_cast<DatumType>(tensor.data_type()), tensor.dims());
  const bool is_index_list =
      tensor.data_type() == onnx::TensorProto::INT64 && has_inline_data(tensor);
  return size >= 0 && size <= kSmallConstantBytes && (is_shape_source || is_index_list);
}

std::vector<std::string> shape_sources_of(const onnx::ModelProto& model) {
  const ShapeSources sources(model);
  return {sources.names().begin(), sources.names().end()};
}

std::uint64_t fingerprint_of(const onnx::ModelProto& model, const ModelSource& source) {
  return Hasher(model, source).value();
}

}  // namespace memplan
