#include "planner/operators/math_flows.h"

namespace memplan::flows {

Flow elementwise(const FlowCall& call) {
  BlockFlow flow(call);
  for (std::size_t input = 0; input < call.node().inputs.size(); ++input) flow.broadcast(input);
  return flow.done();
}

Flow first_input(const FlowCall& call) { return BlockFlow(call).cut(0, call.axis()).done(); }

Flow batch_only(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() == 0).cut(0, 0).done();
}

Flow group_norm(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() == 0).cut(0, 0).never_empty().done();
}

Flow but_last_axis(const FlowCall& call) {
  const bool is_last = call.axis() == call.output_rank() - 1;
  return BlockFlow(call).only_if(!is_last).cut(0, call.axis()).done();
}

Flow but_channels(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() != 1).cut(0, call.axis()).empty_only_in_batch().done();
}

// Its bias must stay a vector, and some kernels divide by its length.
Flow with_bias(const FlowCall& call) {
  return BlockFlow(call).broadcast(0).broadcast(1).empty_only_in_rows().done();
}

Flow quantized_binary(const FlowCall& call) {
  return BlockFlow(call).broadcast(0).broadcast(3).empty_only_in_rows().done();
}

Flow quantize(const FlowCall& call) {
  BlockFlow flow(call);
  flow.cut(0, call.axis()).empty_only_in_rows();
  const bool is_scaled_axis = call.axis() == call.axis_attribute(1);
  const bool has_blocks = call.int_attribute("block_size", 0) > 0;
  const Formula dim = call.dims(0)[call.axis()];
  for (const std::size_t input : {1, 2}) {
    if (has_blocks) flow.only_if(!is_scaled_axis).cut(input, call.axis());
    if (!has_blocks && is_scaled_axis) flow.cut_unless_broadcast(input, 0, dim);
  }
  return flow.done();
}

Flow batch_norm(const FlowCall& call) {
  BlockFlow flow(call);
  flow.only_if(call.has_one_output() && call.int_attribute("training_mode", 0) == 0);
  flow.only_if(call.has(1) && call.rank(1) == 1).cut(0, call.axis()).empty_only_in_batch();
  for (std::size_t input = 1; call.axis() == 1 && input < call.node().inputs.size(); ++input)
    flow.cut(input, 0);
  return flow.done();
}

Flow instance_norm(const FlowCall& call) {
  return call.axis() < 2 ? batch_norm(call) : std::nullopt;
}

Flow layer_norm(const FlowCall& call) {
  BlockFlow flow(call);
  flow.only_if(call.axis() < call.axis_attribute(-1));
  return flow.broadcast(0).broadcast(1).broadcast(2).done();
}

// Its skip input may lack the batch, but no other axis.
Flow skip_layer_norm(const FlowCall& call) {
  const bool is_last = call.axis() == call.output_rank() - 1;
  return BlockFlow(call).only_if(!is_last).broadcast(0).broadcast(1).done();
}

// Before opset 13, it works on its axis and all later ones together.
Flow softmax(const FlowCall& call) {
  const bool is_free = call.opset() < 13 ? call.axis() < call.axis_attribute(1)
                                         : call.axis() != call.axis_attribute(-1);
  return is_free ? first_input(call) : std::nullopt;
}

Flow along_other_axis(const FlowCall& call) {
  return BlockFlow(call)
      .only_if(call.axis() != call.axis_attribute(-1))
      .cut(0, call.axis())
      .never_empty()
      .done();
}

Flow reduce(const FlowCall& call) {
  const bool has_one_axis = call.node().op.starts_with("Arg");
  const std::optional<Ints> axes = has_one_axis ? Ints{call.axis_attribute(0)} : call.axes(1);
  if (!axes || axes->empty()) return std::nullopt;
  // ONNX Runtime 1.24 ignores a negative axis of an empty tensor.
  const Formulas positive(axes->begin(), axes->end());
  const Setting setting = has_one_axis ? Setting{Setting::Kind::kInt, "axis", 0, positive}
                                       : call.replacement("axes", 1, positive);
  const auto adjust = [setting](Piece& piece, Formula) { piece.settings = {setting}; };
  const bool keeps_dims = call.int_attribute("keepdims", 1) != 0;
  int output_axis = 0;
  for (int axis = 0; axis < call.rank(0); ++axis) {
    const bool is_reduced = std::ranges::count(*axes, axis) > 0;
    if (!is_reduced && output_axis == call.axis())
      return BlockFlow(call).cut(0, axis).replacing(0b10, adjust).done();
    output_axis += is_reduced && !keeps_dims ? 0 : 1;
  }
  return std::nullopt;
}

Flow global_pool(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() < 2).cut(0, call.axis()).empty_only_in_batch().done();
}

}  // namespace memplan::flows
