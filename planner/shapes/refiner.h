#pragma once

#include <vector>

#include "planner/model/dim_space.h"
#include "planner/model/engine.h"
#include "planner/shapes/call.h"

namespace memplan {

// Fills in what a node's rule left unknown, and never overrides it: first from the engine's hints,
// then from the model's declarations, then from the operator's bound or its open choices.
class Refiner {
 public:
  struct Sources {
    const Graph& graph;
    const Engine& engine;
    const std::vector<const onnx::TypeProto*>& declared;  // By TensorId; null where nothing is.
    bool bounds_dynamic = false;
  };

  // `formulas` is null unless the run is traced. It then gains a dim for each bounded size.
  Refiner(const Sources& sources, const DimPoint& point, DimFormulas* formulas)
      : sources_(sources), point_(point), formulas_(formulas) {}

  void refine(shapes::Call& call, bool is_top_level);
  const std::vector<DimRange>& new_data_dims() const { return new_data_dims_; }

 private:
  void apply_hint(const TensorHint& hint, const shapes::Call& call, shapes::Fact& fact) const;
  void apply_bounds(shapes::Call& call);
  Formula traced_data_dim(const std::string& name, Formula bound);

  const Sources& sources_;
  const DimPoint& point_;
  DimFormulas* formulas_;
  std::vector<DimRange> new_data_dims_;
};

}  // namespace memplan
