#pragma once

#include "planner/shapes/formula_call.h"

// Operators that slide a window over an image or a signal. An image is [batch, channels, ...].
namespace memplan::shapes::formulas {

void conv(FormulaCall& call);
void qlinear_conv(FormulaCall& call);
void global_pool(FormulaCall& call);
void pool(FormulaCall& call);
void conv_transpose(FormulaCall& call);
void max_unpool(FormulaCall& call);
void col2im(FormulaCall& call);
void grid_sample(FormulaCall& call);
void affine_grid(FormulaCall& call);
void roi_align(FormulaCall& call);
void max_roi_pool(FormulaCall& call);
void crop(FormulaCall& call);
void signal_window(FormulaCall& call);
void dft(FormulaCall& call);
void stft(FormulaCall& call);

Formulas conv_dims(FormulaCall& call, Formulas image, int weights);
Formulas pool_dims(FormulaCall& call, Formulas image);
Formulas global_pool_dims(Formulas image);

}  // namespace memplan::shapes::formulas
