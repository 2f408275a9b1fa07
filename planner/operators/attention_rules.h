#pragma once

#include "planner/shapes/call.h"

// ONNX Runtime's attention family. A cache is [batch, heads, length, head size].
namespace memplan::shapes::contrib {

void packed_attention(Call& call);
void packed_multi_head_attention(Call& call);
void group_query_attention(Call& call);
void sparse_attention(Call& call);
void relative_position_bias(Call& call);
void attention(Call& call);
void quantized_attention(Call& call);
void multi_head_attention(Call& call);
void masked_multi_head_attention(Call& call);

}  // namespace memplan::shapes::contrib
