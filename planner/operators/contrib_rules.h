#pragma once

#include "planner/shapes/call.h"

// ONNX Runtime's fused and quantized operators, after its ContribOperators.md.
namespace memplan::shapes::contrib {

void layer_norm(Call& call);
void skip_layer_norm(Call& call);
void skip_group_norm(Call& call);
void embed_layer_norm(Call& call);
void bias_dropout(Call& call);
void bias_split_gelu(Call& call);
void conv(Call& call);
void qlinear_conv(Call& call);
void pool(Call& call);
void gemm(Call& call);
void qgemm(Call& call);
void matmul_integer16(Call& call);
void matmul_low_bit(Call& call);
void gather_block_quantized(Call& call);
void qlinear_binary(Call& call);
void qlinear_where(Call& call);
void qlinear_concat(Call& call);
void qlinear_reduce_mean(Call& call);
void quantize(Call& call);
void dequantize(Call& call);
void quantized_lstm(Call& call);
void matmul(Call& call);
void matmul_integer_to_float(Call& call);

}  // namespace memplan::shapes::contrib
