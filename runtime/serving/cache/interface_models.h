#pragma once

#include "runtime/serving/cache/cache_entry.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::serving {

// Writes four models without weights, on which stock ONNX Runtime describes, checks and converts
// values just as it would on the model itself. `outputs` are as it infers them. Fails unless all
// inputs and outputs are tensors of numbers.
//
// - inputs.onnx has the model's metadata, and gives its inputs back. Those with defaults are last.
// - outputs.onnx has the model's outputs. Each copies one input.
// - results.onnx has those outputs as its inputs, so that a dim's override shows on them.
// - probe.onnx has the inputs without defaults, and gives an empty tensor in the name of each
//   weight. Session options that replace weights or fix dims show on it.
absl::Status write_interface_models(const onnx::ModelProto& model,
                                    const std::vector<onnx::ValueInfoProto>& outputs,
                                    const CacheEntry& entry);
bool has_interface_models(const CacheEntry& entry);

}  // namespace memplan::serving
