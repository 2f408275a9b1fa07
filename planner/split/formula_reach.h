#pragma once

#include <absl/container/flat_hash_map.h>

#include "planner/shapes/symbolic_shapes.h"

namespace memplan::split {

bool has_operator(FormulaOp op, int opset);

// Which of a profile's formulas a model can compute for itself, from the shapes of its inputs.
class FormulaReach {
 public:
  // The axis has `scale` times a dim, plus `offset`.
  struct Source {
    TensorId input = kNoTensor;
    std::int64_t axis = 0;
    std::int64_t scale = 1;
    std::int64_t offset = 0;
  };

  FormulaReach(const Graph& graph, const SymbolicShapes& symbolic, int opset);

  bool has(Formula formula);
  bool has(const Formulas& formulas);
  bool has_step(FormulaId wanted);
  const Source* source_of(FormulaId step) const;  // Null unless it is an independent dim.

 private:
  const Domain& domain_;
  int opset_;
  absl::flat_hash_map<FormulaId, Source> sources_;
  std::vector<bool> is_within_;  // By step. The algebra gains steps as it is used.
};

}  // namespace memplan::split
