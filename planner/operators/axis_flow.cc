#include "planner/operators/axis_flow.h"

#include <numeric>

#include "planner/operators/row.h"
#include "schema/onnx/proto_walk.h"

namespace memplan {

bool can_be_cut(const TensorShape& shape) {
  return shape.is_dense() && !shape.is_sampled() && is_number_type(shape.dtype);
}

std::optional<Formula> exact_quotient(Formula dividend, Formula divisor) {
  if (dividend.is_known() && divisor.is_known() && operators::is_always(dividend, divisor))
    return 1;
  const Formula quotient = floor_divide(dividend, divisor);
  return operators::is_always(quotient * divisor, dividend) ? std::optional(quotient)
                                                            : std::nullopt;
}

bool is_never_empty(Formula size) { return less(0, size) == 1; }

int standard_opset(const Model& model) {
  for (const onnx::OperatorSetIdProto& opset : model.proto->opset_import()) {
    if (canonical_domain(opset.domain()).empty()) return static_cast<int>(opset.version());
  }
  return 0;
}

std::optional<AxisFlow> flow_through(const Model& model, const Shapes& shapes, NodeId id, Cut cut) {
  const Node& node = model.graph.nodes[id];
  const operators::FlowRule rule = operators::row_of(node).flow;
  if (rule == nullptr || !node.is_deterministic || node.input(0) == kNoTensor ||
      node.outputs.empty() || node.outputs[0] == kNoTensor)
    return std::nullopt;
  bool is_possible = true;
  node.for_each_read([&](TensorId input) {
    is_possible = is_possible && shapes[input].is_dense() && !shapes[input].is_sampled();
  });
  const TensorShape& first = shapes[node.outputs[0]];
  const auto is_list_of_lengths = [](const TensorShape& output) {
    return output.dims->size() == 1 && output.dtype == DatumType::kInt32;
  };
  node.for_each_output([&](TensorId id) {
    const TensorShape& output = shapes[id];
    is_possible = is_possible && can_be_cut(output) && cut.axis < std::ssize(*output.dims) &&
                  (output.dims->size() == first.dims->size() || is_list_of_lengths(output)) &&
                  output.sizes()[cut.axis] == first.sizes()[cut.axis];
  });
  std::optional<AxisFlow> flow = is_possible ? rule({model, shapes, id, cut}) : std::nullopt;
  for (std::size_t i = 0; flow && i < node.inputs.size(); ++i) {
    if (flow->inputs[i] && !can_be_cut(shapes[node.inputs[i]])) return std::nullopt;
  }
  return flow;
}

double multiply_adds(const Model& model, const Shapes& shapes, NodeId id) {
  const Node& node = model.graph.nodes[id];
  const operators::WorkRule rule = operators::row_of(node).work;
  bool is_known = rule != nullptr;
  const auto check = [&](TensorId tensor) { is_known = is_known && shapes[tensor].is_dense(); };
  node.for_each_read(check);
  node.for_each_output(check);
  if (!is_known) return 0;
  const operators::FlowCall call(model, shapes, id, Cut());
  const Dims output = call.largest_output_dims();
  return std::accumulate(output.begin(), output.end(), static_cast<double>(rule(call)),
                         std::multiplies());
}

}  // namespace memplan
