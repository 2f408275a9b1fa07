#pragma once

#include "planner/shapes/formula_call.h"

// ONNX Runtime's fused and quantized operators, after its ContribOperators.md.
namespace memplan::shapes::contrib {

void layer_norm(FormulaCall& call);
void skip_layer_norm(FormulaCall& call);
void embed_layer_norm(FormulaCall& call);
void bias_dropout(FormulaCall& call);
void bias_split_gelu(FormulaCall& call);
void conv(FormulaCall& call);
void qlinear_conv(FormulaCall& call);
void pool(FormulaCall& call);
void global_pool(FormulaCall& call);
void qgemm(FormulaCall& call);
void matmul(FormulaCall& call);
void matmul_integer_to_float(FormulaCall& call);
void matmul_integer16(FormulaCall& call);
void matmul_low_bit(FormulaCall& call);
void gather_block_quantized(FormulaCall& call);
void qlinear_binary(FormulaCall& call);
void qlinear_where(FormulaCall& call);
void qlinear_concat(FormulaCall& call);
void expand_dims(FormulaCall& call);
void distances(FormulaCall& call);
void crop_and_resize(FormulaCall& call);
void unfold(FormulaCall& call);
void hash(FormulaCall& call);
void restore_padding(FormulaCall& call);
void quantize(FormulaCall& call);
void dequantize(FormulaCall& call);

}  // namespace memplan::shapes::contrib
