#pragma once

#include <absl/status/status.h>
#include <onnx/onnx_pb.h>

#include "schema/onnx/model_source.h"

namespace memplan {

inline constexpr int kMaxNesting = 24;  // Subgraphs and function calls within each other.

// The external_data key left on a tensor whose contents were skipped. Its value is
// "OFFSET:LENGTH" of the whole TensorProto in the model file.
inline constexpr const char* kSkippedTensorKey = "memplan.skipped";

// Parses a model, seeking past the contents of large tensors at any depth.
absl::Status parse_without_weights(const ModelSource& source, onnx::ModelProto& model);

}  // namespace memplan
