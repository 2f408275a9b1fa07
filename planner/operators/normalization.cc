// Softmax and the normalizations. Each can be cut along the axes that it does not reduce.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

// Before opset 13, it works on its axis and all later ones together.
Flow softmax_flow(const FlowCall& call) {
  const bool is_free = call.opset() < 13 ? call.axis() < call.axis_attribute(1)
                                         : call.axis() != call.axis_attribute(-1);
  return is_free ? first_input_flow(call) : std::nullopt;
}

void batch_norm_formula(FormulaCall& call) {
  for (int output = 1; output < call.output_count(); ++output) call.set(output, {call.dim(1, 0)});
  like_input(call);
}

Flow batch_norm_flow(const FlowCall& call) {
  BlockFlow flow(call);
  flow.only_if(call.has_one_output() && call.int_attribute("training_mode", 0) == 0);
  flow.only_if(call.has(1) && call.rank(1) == 1).cut(0, call.axis()).empty_only_in_batch();
  for (int input = 1; call.axis() == 1 && input < call.input_count(); ++input) flow.cut(input, 0);
  return flow.done();
}

Flow instance_norm_flow(const FlowCall& call) {
  return call.axis() < 2 ? batch_norm_flow(call) : std::nullopt;
}

Flow group_norm_flow(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() == 0).cut(0, 0).never_empty().done();
}

// Also in the default domain below opset 17, where ONNX Runtime's optimizer puts it.
void layer_norm_formula(FormulaCall& call) {
  if (call.facts().op().schema == nullptr) call.set_type(0, call.dtype(1));
  for (const int output : {1, 2})
    call.set_type(output, static_cast<DatumType>(call.int_attribute("stash_type", 1)));
  Formulas dims = call.dims(0);
  call.set(0, dims);
  std::fill(&dim_at(dims, call.int_attribute("axis", -1)), dims.data() + dims.size(), 1);
  for (const int output : {1, 2}) call.set(output, dims);
}

Flow layer_norm_flow(const FlowCall& call) {
  BlockFlow flow(call);
  flow.only_if(call.axis() < call.axis_attribute(-1));
  return flow.broadcast(0).broadcast(1).broadcast(2).done();
}

void skip_layer_norm_formula(FormulaCall& call) {
  for (const int output : {1, 2}) call.set_type(output, DatumType::kFloat32);
  for (const int output : {0, 3}) call.set(output, call.dims(0));
  for (const int output : {1, 2}) call.set(output, with_last(call.dims(0), 1));
}

// Its skip input may lack the batch, but no other axis.
Flow skip_layer_norm_flow(const FlowCall& call) {
  const bool is_last = call.axis() == call.output_rank() - 1;
  return BlockFlow(call).only_if(!is_last).broadcast(0).broadcast(1).done();
}

void embed_layer_norm_formula(FormulaCall& call) {
  for (const int output : {0, 2}) {
    call.set_type(output, call.dtype(2));
    call.set(output, {call.dim(0, 0), call.dim(0, 1), call.dim(2, 1)});
  }
  call.set_type(1, DatumType::kInt32);
  call.set(1, {call.dim(0, 0)});
}

// Inputs 0, 1, 7 and 8 are the tokens, their segments, the mask and the positions.
Flow embed_layer_norm_flow(const FlowCall& call) {
  BlockFlow flow(call);
  flow.only_if(call.axis() == 0).cut(0, 0).cut(1, 0).cut(7, 0).never_empty();
  return flow.cut_unless_broadcast(8, 0, call.dims(0)[0]).done();
}

void quantized_embed_layer_norm_formula(FormulaCall& call) {
  embed_layer_norm_formula(call);
  for (const int output : {0, 2}) call.set_type(output, DatumType::kFloat32);
}

Flow along_all_but_named(const FlowCall& call) {
  return BlockFlow(call)
      .only_if(call.axis() != call.axis_attribute(-1))
      .cut(0, call.axis())
      .never_empty()
      .done();
}

Flow along_all_but_channels(const FlowCall& call) {
  return BlockFlow(call).only_if(call.axis() != 1).cut(0, call.axis()).empty_only_in_batch().done();
}

}  // namespace

constinit const Rows kNormalizationRows = {
    {.names = "Softmax LogSoftmax Hardmax", .formula = like_input, .flow = softmax_flow},
    {.domain = kContrib,
     .names = "BiasSoftmax QLinearSoftmax GroupNorm BranchwiseRMSNorm GatedRMSNorm "
              "QOrderedLayerNormalization",
     .formula = like_input},
    {.names = "BatchNormalization", .formula = batch_norm_formula, .flow = batch_norm_flow},
    {.names = "InstanceNormalization", .formula = like_input, .flow = instance_norm_flow},
    {.names = "GroupNormalization",
     .shape = infer_by_formula,
     .formula = like_input,
     .flow = group_norm_flow},
    {.domain = kContrib, .names = "SkipGroupNorm", .formula = all_like_input},
    {.names = "LayerNormalization SimplifiedLayerNormalization",
     .shape = infer_by_formula,
     .formula = layer_norm_formula,
     .flow = layer_norm_flow},
    {.names = "RMSNormalization", .formula = like_input, .flow = layer_norm_flow},
    {.domain = kContrib,
     .names = "SkipLayerNormalization SkipSimplifiedLayerNormalization",
     .formula = skip_layer_norm_formula,
     .sharing = kOverEither,
     .flow = skip_layer_norm_flow},
    {.domain = kContrib,
     .names = "EmbedLayerNormalization",
     .formula = embed_layer_norm_formula,
     .flow = embed_layer_norm_flow},
    {.domain = kContrib,
     .names = "QEmbedLayerNormalization",
     .formula = quantized_embed_layer_norm_formula},
    {.names = "LpNormalization", .formula = like_input, .flow = along_all_but_named},
    {.names = "LRN", .formula = like_input, .flow = along_all_but_channels},
    {.names = "MeanVarianceNormalization", .shape = infer_by_formula, .formula = like_input},
    {.names = "MeanVarianceNormalization", .since_opset = 29, .formula = like_input},
};

}  // namespace memplan::operators
