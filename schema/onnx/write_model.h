#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include "schema/onnx/model_source.h"

namespace memplan {

// Writes a model that was read from a file, copying its skipped weights from there a part at a
// time. ONNX allows external data only within the model's folder, so any that lies elsewhere is
// copied to that. Returns the copies.
absl::StatusOr<std::vector<std::string>> write_model(onnx::ModelProto proto,
                                                     const ModelSource& source,
                                                     const std::string& path);

}  // namespace memplan
