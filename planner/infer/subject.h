#pragma once

#include <memory>
#include <string>

#include "planner/infer/shape_inference.h"

namespace memplan {

// What is planned or verified: a model, the engine that will run it, and their shapes.
class Subject {
 public:
  static absl::StatusOr<std::unique_ptr<const Subject>> open(Model model,
                                                             const std::string& engine_json,
                                                             bool bounds_dynamic);
  Subject(const Subject&) = delete;  // The inference borrows the other two.
  Subject& operator=(const Subject&) = delete;

  const Model& model() const { return model_; }
  const Graph& graph() const { return model_.graph; }
  const Engine& engine() const { return engine_; }
  const ShapeInference& inference() const { return inference_; }

 private:
  Subject(Model model, Engine engine) : model_(std::move(model)), engine_(std::move(engine)) {}

  Model model_;
  Engine engine_;
  ShapeInference inference_;
};

}  // namespace memplan
