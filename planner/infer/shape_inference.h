#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/dims/dim_space.h"
#include "planner/engine/engine.h"
#include "planner/read/model.h"

namespace memplan {

// Works out every knowable shape of a model. Borrows the model and the engine.
class ShapeInference {
 public:
  static absl::StatusOr<ShapeInference> create(const Model& model, const Engine& engine);

  // OutOfRange if the model is invalid at this point, though it may be valid at others.
  absl::StatusOr<Shapes> run(const DimPoint& point) const;

  // Warnings for shapes that the model declares and inference contradicts.
  std::vector<std::string> contradictions(const Shapes& shapes) const;

 private:
  struct Prepared;
  std::shared_ptr<const Prepared> prepared_;
};

}  // namespace memplan
