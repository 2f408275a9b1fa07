#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "planner/shapes/shape_inference.h"

namespace memplan {

// A model's sizes over one whole profile.
struct SymbolicShapes {
  DimSpace space;
  std::unique_ptr<Algebra> algebra;
  DimPoint witness;  // The top corner, or a large point within the limits.
  // Each tensor's formulas, and its proved bound. A sampled one is as at the witness.
  Shapes shapes;
  std::vector<DimRange> dims;  // With the sizes that expressions reach.
  Formulas workspaces;         // By NodeId.
  std::vector<Bytes> workspace_bytes;
  std::vector<std::string> warnings;
  std::int64_t cost = 0;             // Of inference at one point.
  std::set<std::string> distrusted;  // Operators whose formulas the verifier has seen contradicted.

  bool has_one_point() const;
  bool depends_on_data(Formula size) const;
  const TensorShape* first_sampled() const;  // Null if every size has a formula.
};

// OutOfRange if the model is invalid at the top corner. `distrusted` operators get no formulas.
// `most_work` is as in Algebra::limit_work.
absl::StatusOr<SymbolicShapes> infer_symbolic_shapes(const ShapeInference& inference,
                                                     DimSpace space,
                                                     const std::set<std::string>& distrusted,
                                                     std::int64_t most_work = INT64_MAX);

// As a plan stores them, but with nothing stacked yet.
internal::ProfileFormulas stored_formulas(const SymbolicShapes& symbolic);

}  // namespace memplan
