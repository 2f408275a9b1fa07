#pragma once

#include <deque>
#include <vector>

#include "planner/assign/assignment.h"
#include "planner/operators/axis_flow.h"
#include "planner/split/formula_reach.h"

namespace memplan::split {

// What running something costs, as the multiply-adds that a processor does in that time. These only
// weigh one way of splitting against another.
inline constexpr double kCostOfACall = 1e5;
inline constexpr double kCostOfAByte = 2;  // Read or written.

// A model with its present plan, as the search and the rewrite see it.
class ScheduledGraph {
 public:
  // A node that handles data, at its place in the plan's order.
  struct Step {
    NodeId node = kNoNode;
    Bytes live = 0;
    Bytes live_after = 0;
    double work = 0;
  };
  struct Tensor {
    TensorId value = kNoTensor;  // What it is a view of, or itself.
    Bytes held = 0;              // By that value, in the arena.
    Bytes bytes = 0;
    bool is_folded = false;  // So its slices are outside the arena too.
    // Engines run a DequantizeLinear, its reader and the next QuantizeLinear as one integer kernel,
    // which a Slice or a Concat between them would prevent.
    bool is_within_fusion = false;
    int made = -1;  // These two are steps.
    int last_read = -1;
    int readers = 0;
    std::vector<TensorId> views;  // Of a value, with itself.
  };

  // `symbolic` covers all profiles. The rest is of the one with the largest arena, whose `point` is
  // given in the dims of `symbolic`.
  ScheduledGraph(const ShapeInference& inference, const SymbolicShapes& symbolic,
                 const Point& point, const Workload& workload, const Assignment& assignment,
                 const FeatureSet& features);

  const Model& model() const { return inference_.model(); }
  const ShapeInference& inference() const { return inference_; }
  const Graph& graph() const { return inference_.graph(); }
  const SymbolicShapes& symbolic() const { return symbolic_; }
  const TensorShape& shape(TensorId tensor) const { return symbolic_.shapes[tensor]; }
  const Assignment& assignment() const { return assignment_; }
  const std::vector<Step>& steps() const { return steps_; }
  const Tensor& tensor(TensorId id) const { return tensors_[id]; }
  FormulaReach& reach() { return reach_; }
  double cost() const { return cost_; }

  std::int64_t size_of(Formula formula);  // At the point.
  // Null if the node must stay whole, or cannot be cut so.
  const AxisFlow* flow(NodeId id, Cut cut);
  // What a Shape node gives, if that can be computed without its input.
  const Formulas* shape_read_by(NodeId id);
  // Whether the pieces of a tensor can be written straight into it.
  bool joins_in_place(TensorId tensor, Cut cut) const;

 private:
  void add_steps();
  void add_live_bytes();
  void mark_fusions();
  double speedup_of(const Node& node) const;
  bool must_stay_whole(NodeId id) const;
  bool can_use(const Node& node, const AxisFlow& flow, Cut cut);

  const ShapeInference& inference_;
  const SymbolicShapes& symbolic_;
  Point point_;
  const Workload& workload_;
  const Assignment& assignment_;
  bool may_join_in_place_;
  FormulaReach reach_;
  std::vector<Step> steps_;
  std::vector<Tensor> tensors_;
  std::vector<Interval> at_point_;                                          // By formula step.
  std::vector<std::deque<std::pair<Cut, std::optional<AxisFlow>>>> flows_;  // By node.
  double cost_ = 0;
};

// Of the whole graph, at the largest point.
double multiply_adds(const Model& model, const Shapes& shapes);

}  // namespace memplan::split
