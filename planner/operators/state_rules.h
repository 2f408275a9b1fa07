#pragma once

#include "planner/shapes/formula_call.h"

// Linear attention and causal convolutions, which carry a state of fixed size from call to call.
// ONNX's operators and ONNX Runtime's of the same name differ only in optional attributes.
namespace memplan::shapes::state {

void linear_attention(FormulaCall& call);
void causal_conv(FormulaCall& call);
void packed_causal_conv(FormulaCall& call);
void gated_delta_net(FormulaCall& call);
void replay(FormulaCall& call);
void mamba_verify(FormulaCall& call);

}  // namespace memplan::shapes::state
