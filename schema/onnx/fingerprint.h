#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "schema/onnx/model_source.h"

namespace memplan {

// A hash of the graph and its small shape constants, and of no weight. Plans store it, so what goes
// into it is part of the file format (docs/plan-format.md) and must not change.
std::uint64_t fingerprint_of(const onnx::ModelProto& model, const ModelSource& source);

bool fingerprint_has_values(const onnx::TensorProto& tensor, bool is_shape_source);

// The tensors from whose contents an operand that decides a shape or a view is computed.
std::vector<std::string> shape_sources_of(const onnx::ModelProto& model);

}  // namespace memplan
