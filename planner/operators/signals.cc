// Fourier transforms and their windows.

#include "planner/operators/row.h"

namespace memplan::operators {
namespace {

void signal_window_formula(FormulaCall& call) {
  call.set_type(0, static_cast<DatumType>(call.int_attribute("output_datatype", 1)));
  call.set(0, {call.scalar(0)});
}

void dft_formula(FormulaCall& call) {
  Formulas dims = call.dims(0);
  const std::int64_t default_axis = call.opset() < 20 ? call.int_attribute("axis", 1) : -2;
  Formula& length = dim_at(dims, call.has(2) ? call.fixed_list("", 2).at(0) : default_axis);
  const bool is_one_sided = call.int_attribute("onesided", 0) != 0;
  const bool gives_reals = is_one_sided && call.int_attribute("inverse", 0) != 0;
  if (gives_reals) length = 2 * (length - 1);
  if (call.has(1)) length = call.scalar(1);
  if (is_one_sided && !gives_reals) length = floor_divide(length, 2) + 1;
  dims.back() = gives_reals ? 1 : 2;
  call.set(0, dims);
}

// ONNX takes `onesided` to be off by default, and the specification on.
void stft_shape(Call& call) {
  const std::int64_t step = dim_from(call.scalar(1).value_or(kUnknownValue));
  const std::int64_t signal = call.in(0).dim(1);
  const std::int64_t frame =
      call.has(3) ? dim_from(call.scalar(3).value_or(kUnknownValue)) : call.in(2).dim(0);
  const bool is_known = step != kUnknownDim && signal != kUnknownDim && frame != kUnknownDim;
  if (is_known && (step == 0 || frame > signal))
    throw InvalidModel("the frames do not fit the signal");
  const std::int64_t bins =
      frame != kUnknownDim && call.int_attribute("onesided", 1) != 0 ? frame / 2 + 1 : frame;
  call.set(0, call.in(0).dtype,
           Dims{call.in(0).dim(0), is_known ? (signal - frame) / step + 1 : kUnknownDim, bins, 2});
}

void stft_formula(FormulaCall& call) {
  const Formula step = call.scalar(1);
  const Formula frame = call.has(3) ? call.scalar(3) : call.dim(2, 0);
  if (step.is_known())
    call.require_at_most(frame, call.dim(0, 1), "the frames do not fit the signal");
  const Formula bins = call.int_attribute("onesided", 1) != 0 ? floor_divide(frame, 2) + 1 : frame;
  call.set(0, {call.dim(0, 0), floor_divide(call.dim(0, 1) - frame, step) + 1, bins, 2});
}

}  // namespace

constinit const Rows kSignalsRows = {
    {.names = "BlackmanWindow HammingWindow HannWindow", .formula = signal_window_formula},
    {.names = "HammingWindow", .since_opset = 29, .formula = signal_window_formula},
    {.names = "DFT", .formula = dft_formula},
    {.names = "STFT", .shape = stft_shape, .formula = stft_formula},
};

}  // namespace memplan::operators
