#pragma once

#include <map>
#include <string>

#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include "schema/onnx/model_source.h"

namespace memplan::session {

// The absolute path of each of a model's files, by its location. That of its own is empty.
using ModelPaths = std::map<std::string, std::string>;
absl::StatusOr<ModelPaths> paths_of(onnx::ModelProto model, const ModelSource& source);

// Makes a model that was parsed without its weights into one whose weights ONNX Runtime maps from
// where they lie. Its locations start from the root folder.
absl::Status refer_to_weights(onnx::ModelProto& model, const ModelPaths& paths);

}  // namespace memplan::session
