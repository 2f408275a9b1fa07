// ONNX Runtime lists each prepacked form of a weight in its external data, as in
// "MatMul+1264|98189312;2359296;0": a key, and then the offset, length and checksum of each part.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include "schema/base/files.h"

namespace memplan {

// Gives each part the offset that `place` returns for it.
absl::Status place_prepacked_forms(
    onnx::TensorProto& tensor, absl::FunctionRef<absl::StatusOr<std::int64_t>(FileRange)> place);

}  // namespace memplan
