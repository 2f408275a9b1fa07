#pragma once

#include <map>

#include "planner/operators/flow_call.h"

namespace memplan {

// One element of a tensor that is made of sizes and positions, such as a mask, as a formula of its
// index. Truth values are 1 and 0. Of floats it knows whole numbers, and that one is very low.
class ElementFormulas {
 public:
  // Only minus infinity and the lowest numbers of a type are below it. A mask such as -10,000 is
  // not, since a score can outweigh that.
  static constexpr std::int64_t kVeryLow = -(std::int64_t{1} << 39);

  ElementFormulas(const Model& model, const Shapes& shapes) : model_(model), shapes_(shapes) {}

  // Without an index, it holds for every element. With one, the others are unknown.
  void assume(TensorId tensor, Formula value, const Formulas& index = {}) {
    assumed_[tensor] = {value, index};
  }
  // Unknown if the graph does not tell. An index may be unknown on any axis.
  Formula element(TensorId tensor, const Formulas& index);

 private:
  Formula find(TensorId tensor, const Formulas& index);
  Formula computed(NodeId id, const Formulas& index);
  Formula moved(NodeId id, const Formulas& index);
  Formula of_input(NodeId id, int input, const Formulas& index);
  Formula broadcast(NodeId id, int input, const Formulas& index);

  const Model& model_;
  const Shapes& shapes_;
  std::map<TensorId, std::pair<Formula, Formulas>> assumed_;
  int visits_left_ = 0;
};

}  // namespace memplan
