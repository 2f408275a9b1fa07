#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include "planner/model/dim_space.h"
#include "planner/model/engine.h"
#include "planner/model/model.h"
#include "planner/shapes/call.h"
#include "schema/onnx/deciding_constants.h"

namespace memplan {

// A model and the engine that will run it, prepared for working out shapes at any sizes. Copies
// share everything.
class ShapeInference {
 public:
  struct Traced {
    Shapes shapes;                    // With formulas, and with the witness's dims and bytes.
    std::vector<DimRange> data_dims;  // Those added to the algebra.
    std::int64_t cost = 0;            // Nodes evaluated, at any depth.
    std::vector<std::string> warnings;
  };
  // Sees each top-level node once its outputs are known, and may change them or throw InvalidModel.
  using Observer = std::function<void(shapes::Call&)>;

  static absl::StatusOr<ShapeInference> create(Model model, const std::string& engine_json,
                                               bool bounds_dynamic, shapes::LookUpOperator look_up);

  const Model& model() const;
  const Graph& graph() const { return model().graph; }
  const Engine& engine() const;
  bool bounds_dynamic() const;

  // OutOfRange if the model is invalid at this point, though it may be valid at others.
  absl::StatusOr<Shapes> run(const DimPoint& point, const Observer& observer = nullptr) const;

  // Also works out formulas, and adds to their algebra what the model requires of its sizes.
  absl::StatusOr<Traced> trace(const DimPoint& witness, DimFormulas& formulas,
                               const std::set<std::string>& distrusted) const;

  // The model's constants whose values any run has needed so far.
  ConstantSet constants_read() const;

  // Warnings for shapes that the model declares and inference contradicts.
  std::vector<std::string> contradictions(const Shapes& shapes) const;

 private:
  struct Prepared;
  std::shared_ptr<const Prepared> prepared_;
};

}  // namespace memplan
