// Element-wise operators whose contents are never computed. Their last bit differs from one
// machine to the next, and a Log that is off by one bit could size a tensor one element short.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void dropout_shape(Call& call) {
  call.set_like(0, 0);
  call.set(1, call.opset() < 10 ? call.in(0).dtype : DatumType::kBool, call.in(0).dims);
}

void bias_dropout_formula(FormulaCall& call) {
  call.set_type(1, DatumType::kBool);
  all_like_input(call);
}

// Its bias must stay a vector, and some kernels divide by its length.
Flow with_bias_flow(const FlowCall& call) {
  return BlockFlow(call).broadcast(0).broadcast(1).empty_only_in_rows().done();
}

void bias_split_gelu_formula(FormulaCall& call) {
  call.set(0, with_last(call.dims(0), call.divide_exactly(call.dim(0, -1), 2)));
}

// Both halves come as one input or as two.
void gated_unit_formula(FormulaCall& call) {
  call.set(0, call.has(1) ? call.dims(0)
                          : with_last(call.dims(0), call.divide_exactly(call.dim(0, -1), 2)));
}

}  // namespace

constinit const Rows kActivationsRows = {
    {.names = "Acos Acosh Asin Asinh Atan Atanh Celu Cos Cosh Elu Erf Exp HardSigmoid HardSwish "
              "IsInf IsNaN LeakyRelu Log Mish Selu Shrink Sigmoid Sin Sinh Softplus Softsign "
              "Swish Tan Tanh ThresholdedRelu",
     .formula = like_input,
     .flow = elementwise_flow},
    {.names = "Affine ImageScaler ParametricSoftplus Scale ScaledTanh",
     .shape = infer_by_formula,
     .formula = like_input},
    {.names = "Dropout",
     .shape = dropout_shape,
     .formula = all_like_input,
     .sharing = {.view = ViewWhen::kNotTraining, .deciding_operands = 0b100},
     .flow = first_input_flow},
    {.names = "Gelu",
     .formula = like_input,
     .sharing = {.rereads_input = true},
     .flow = elementwise_flow},
    {.names = "PRelu",
     .shape = correct_by_formula,
     .formula = broadcast_inputs,
     .flow = elementwise_flow},
    {.names = "RegexFullMatch", .formula = like_input},
    {.domain = kContrib,
     .names = "BiasAdd GatedAdd QOrderedGelu SampleOp ScaledSiLU",
     .formula = like_input},
    {.domain = kContrib, .names = "BiasDropout", .formula = bias_dropout_formula},
    {.domain = kContrib, .names = "BiasGelu", .formula = like_input, .flow = with_bias_flow},
    {.domain = kContrib, .names = "BiasSplitGelu", .formula = bias_split_gelu_formula},
    {.domain = kContrib,
     .names = "FastGelu",
     .formula = like_input,
     .sharing = {.rereads_input = true},
     .flow = with_bias_flow},
    {.domain = kContrib,
     .names = "Gelu QuickGelu",
     .formula = like_input,
     .sharing = {.rereads_input = true},
     .flow = elementwise_flow},
    {.domain = kContrib, .names = "SwiGLU", .formula = gated_unit_formula},
    {.names = "SwiGLU", .since_opset = 28, .formula = broadcast_inputs},
    {.names = "Expm1 Log1p", .since_opset = 29, .formula = like_input},
    {.names = "GeGLU", .since_opset = 29, .formula = broadcast_inputs},
};

}  // namespace memplan::operators
