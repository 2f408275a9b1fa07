#pragma once

#include <memory>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "planner/model/graph.h"
#include "schema/onnx/model_source.h"

namespace onnx {
class ModelProto;
}

namespace memplan {

struct Model {
  ModelSource source;
  // Without the contents of large tensors; see tensor_data.h.
  std::shared_ptr<const onnx::ModelProto> proto;
  Graph graph;
  // Initializers that are also inputs, so a caller may replace them. The graph has them as
  // constants.
  std::vector<GraphInput> overridable;
  bool is_stage = false;
};

// Reads an ONNX model's structure. Memory and time do not depend on the size of its weights.
absl::StatusOr<Model> read_model(const ModelSource& source);

// For a proto that was made from one of `source`, and whose skipped tensors are still there.
absl::StatusOr<Model> model_of(std::shared_ptr<const onnx::ModelProto> proto,
                               const ModelSource& source);

// The same for a stage's model, where an input that declares no shape may have any.
absl::StatusOr<Model> model_of_stage(onnx::ModelProto proto, const ModelSource& source);

// Makes graph inputs of the overridable initializers that are chosen.
void override_initializers(Model& model, absl::FunctionRef<bool(const GraphInput&)> is_chosen);

}  // namespace memplan
