#pragma once

#include "planner/shapes/formula_call.h"

// What ONNX Runtime writes into a CNN at its default optimization level. Channels are padded to the
// processor's block of 8 or 16, and the dims are still given as [batch, channels, height, width].
namespace memplan::shapes::nchwc {

void reorder_input(FormulaCall& call);
void reorder_output(FormulaCall& call);
void upsample(FormulaCall& call);

}  // namespace memplan::shapes::nchwc
