#pragma once

#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include "planner/model/model.h"

namespace memplan::split {

// The model with its fused attention written out, where that is known to give the same result.
absl::StatusOr<onnx::ModelProto> unfuse_attention(const Model& model, const Shapes& shapes);

}  // namespace memplan::split
