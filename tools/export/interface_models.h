#pragma once

#include <string>

#include <memplan/export.h>

namespace memplan {

// Writes four models without weights, on which stock ONNX Runtime describes, checks and converts
// values just as it would on the model itself. Fails unless stock ONNX Runtime opens the model, and
// all its inputs and outputs are tensors of numbers.
//
// - inputs.onnx has the model's metadata, and gives its inputs back. Those with defaults are last.
// - outputs.onnx has the model's outputs, as ONNX Runtime infers them. Each copies one input.
// - results.onnx has those outputs as its inputs, so that a dim's override shows on them.
// - probe.onnx has the inputs without defaults, and gives an empty tensor in the name of each
// weight.
//   Session options that replace weights or fix dims show on it.
absl::Status write_interface_models(const std::string& model_path, const std::string& folder,
                                    const CompileOptions& options);

}  // namespace memplan
