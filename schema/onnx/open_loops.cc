#include "schema/onnx/open_loops.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "schema/onnx/proto_walk.h"
#include "schema/onnx/tensor_data.h"

namespace memplan {
namespace {

constexpr Number kMostConstantTrips = 1 << 16;

// A Loop whose most trips follow from sizes and small constants takes as long as it would on a real
// request, however long that is.
class TripCounts {
 public:
  TripCounts(const onnx::ModelProto& model, const ModelSource& source) : source_(source) {
    add_constants(model.graph());
    for_each_node(model, [&](const onnx::NodeProto& node) {
      for (const std::string& output : node.output()) producers_[output] = &node;
      for_each_subgraph(node, [&](const onnx::GraphProto& graph) { add_constants(graph); });
    });
  }

  bool is_bounded(absl::string_view count) const {
    std::vector<absl::string_view> pending = {count};
    absl::flat_hash_set<absl::string_view> seen = {count};
    while (!pending.empty()) {
      const absl::string_view name = pending.back();
      pending.pop_back();
      if (const auto constant = constants_.find(name); constant != constants_.end()) {
        if (!is_small(*constant->second)) return false;
        continue;
      }
      const auto producer = producers_.find(name);
      if (name.empty() || producer == producers_.end()) return false;
      const onnx::NodeProto& node = *producer->second;
      if (measures_input(node)) continue;
      if (node.input().empty() && !is_small_constant(node)) return false;
      for (const std::string& input : node.input()) {
        if (!input.empty() && seen.insert(input).second) pending.emplace_back(input);
      }
    }
    return true;
  }

 private:
  static bool measures_input(const onnx::NodeProto& node) {
    return node.op_type() == "Shape" || node.op_type() == "Size" ||
           node.op_type() == "SequenceLength";
  }

  void add_constants(const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer()) constants_[tensor.name()] = &tensor;
  }

  bool is_small(const onnx::TensorProto& tensor) const {
    const auto dtype = static_cast<DatumType>(tensor.data_type());
    const absl::StatusOr<std::string> bytes = load_tensor_bytes(tensor, source_);
    return bytes.ok() && is_number_type(dtype) &&
           std::ranges::all_of(decode_numbers(dtype, *bytes), [](Number number) {
             return std::abs(number) <= kMostConstantTrips;
           });
  }

  bool is_small_constant(const onnx::NodeProto& node) const {
    return is_constant_node(node) && node.attribute_size() == 1 && node.attribute(0).has_t() &&
           is_small(node.attribute(0).t());
  }

  const ModelSource& source_;
  absl::flat_hash_map<absl::string_view, const onnx::TensorProto*> constants_;
  absl::flat_hash_map<absl::string_view, const onnx::NodeProto*> producers_;
};

}  // namespace

bool may_loop_for_ever(const onnx::ModelProto& model, const ModelSource& source) {
  const TripCounts counts(model, source);
  bool may = false;
  for_each_node(model, [&](const onnx::NodeProto& node) {
    may |=
        qualified_op(node) == "Loop" && (node.input().empty() || !counts.is_bounded(node.input(0)));
  });
  return may;
}

}  // namespace memplan
