#pragma once

#include "planner/shapes/formula_call.h"

// ONNX Runtime's attention family. A cache is [batch, heads, length, head size].
namespace memplan::shapes::contrib {

void attention(FormulaCall& call);
void quantized_attention(FormulaCall& call);
void packed_attention(FormulaCall& call);
void packed_multi_head_attention(FormulaCall& call);
void multi_head_attention(FormulaCall& call);
void masked_multi_head_attention(FormulaCall& call);
void group_query_attention(FormulaCall& call);
void sparse_attention(FormulaCall& call);
void paged_attention(FormulaCall& call);
void relative_position_bias(FormulaCall& call);

}  // namespace memplan::shapes::contrib
