#pragma once

#include <functional>
#include <string>

#include <absl/status/statusor.h>
#include <onnx/onnx_pb.h>

#include "planner/read/model_source.h"

namespace memplan::session {

// Reads the constants of a model that was parsed without them.
struct WeightReader {
  ModelSource source;
  // Stands in for external data that is absent. Without it, that is an error.
  std::function<std::string(const onnx::TensorProto&)> make_up;

  absl::StatusOr<std::string> bytes_of(const onnx::TensorProto& tensor) const;
  // These put the contents of every constant within, at any depth, into the message itself.
  absl::Status embed(onnx::TensorProto& tensor) const;
  absl::Status embed(onnx::SparseTensorProto& tensor) const;
  absl::Status embed(onnx::NodeProto& node) const;
  absl::Status embed(onnx::GraphProto& graph) const;
};

}  // namespace memplan::session
