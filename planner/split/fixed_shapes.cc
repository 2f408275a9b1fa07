#include "planner/split/fixed_shapes.h"

#include <algorithm>
#include <ranges>

#include "schema/onnx/constant_node.h"

namespace memplan::split {
namespace {

bool is_fixed_integers(const TensorShape& shape) {
  const bool is_integer = shape.dtype == DatumType::kInt64 || shape.dtype == DatumType::kInt32;
  return is_integer && shape.is_shape_arithmetic && shape.is_fixed() && shape.values &&
         std::ranges::all_of(*shape.values, &Formula::is_constant);
}

onnx::TensorProto tensor_of(const TensorShape& shape) {
  onnx::TensorProto tensor;
  tensor.set_data_type(static_cast<int>(shape.dtype));
  tensor.mutable_dims()->Assign(shape.dims->begin(), shape.dims->end());
  for (const Formula element : *shape.values) {
    if (shape.dtype == DatumType::kInt64) {
      tensor.add_int64_data(element.constant());
    } else {
      tensor.add_int32_data(static_cast<std::int32_t>(element.constant()));
    }
  }
  return tensor;
}

}  // namespace

bool fix_shape_arithmetic(const Model& model, const Shapes& shapes, onnx::ModelProto& proto) {
  const Graph& graph = model.graph;
  std::vector<bool> is_needed;
  is_needed.reserve(graph.tensors.size());
  for (const TensorInfo& tensor : graph.tensors) is_needed.push_back(tensor.is_graph_output);

  std::vector<onnx::NodeProto> from_the_end;
  bool has_fixed_any = false;
  for (const NodeId id : std::views::reverse(graph.file_order)) {
    const Node& node = graph.nodes[id];
    // A random node stays, since the others' seeds may follow from their places.
    bool stays = !node.is_deterministic;
    node.for_each_output([&](TensorId output) { stays |= is_needed[output]; });
    if (!stays) continue;
    const TensorId only = node.outputs.size() == 1 ? node.outputs[0] : kNoTensor;
    if (only != kNoTensor && !node.is_constant() && !graph.tensors[only].is_graph_output &&
        is_fixed_integers(shapes[only])) {
      from_the_end.push_back(constant_node(graph.tensors[only].name, tensor_of(shapes[only])));
      has_fixed_any = true;
      continue;
    }
    node.for_each_read([&](TensorId input) { is_needed[input] = true; });
    from_the_end.push_back(proto.graph().node(static_cast<int>(id)));
  }
  if (has_fixed_any)
    proto.mutable_graph()->mutable_node()->Assign(from_the_end.rbegin(), from_the_end.rend());
  return has_fixed_any;
}

}  // namespace memplan::split
