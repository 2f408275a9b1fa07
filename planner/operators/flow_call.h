#pragma once

#include "planner/operators/axis_flow.h"
#include "planner/shapes/node_view.h"
#include "schema/onnx/tensor_data.h"

namespace memplan::operators {

using namespace shapes;
using Flow = std::optional<AxisFlow>;

// A node as a flow rule sees it, with a cut of its outputs. Every tensor of it has dims.
class FlowCall final : public NodeView {
 public:
  FlowCall(const Model& model, const Shapes& shapes, NodeId id, Cut cut);

  const Cut& cut() const { return cut_; }
  int axis() const { return cut_.axis; }
  bool is_plain() const { return cut_.outer == 1; }
  Formula length() const { return cut_.length_in(shapes_[node_.outputs[0]]); }

  bool has(int input) const override { return node_.input(input) != kNoTensor; }
  bool has_one_output() const;
  Formulas dims(int input) const { return shapes_[node_.inputs[input]].sizes(); }
  int rank(int input) const { return std::ssize(*shapes_[node_.inputs[input]].dims); }
  Formulas output_dims() const { return shapes_[node_.outputs[0]].sizes(); }
  int output_rank() const { return std::ssize(*shapes_[node_.outputs[0]].dims); }

  // At the largest point.
  Dims largest_dims(int input) const { return largest_dims_of(node_.inputs[input]); }
  Dims largest_output_dims() const { return largest_dims_of(node_.outputs[0]); }

  // The attribute "axis", counted from the front of input 0.
  int axis_attribute(std::int64_t fallback) const;

  // Nothing unless the input is an initializer or a Constant.
  std::optional<std::vector<Number>> constant(int input) const;
  // A list that older opsets give as an attribute: empty if absent, nothing if unknown.
  std::optional<Formulas> operand(const char* attribute, int input) const;
  // The same for axes of input 0, which are counted from the front.
  std::optional<Ints> axes(int input) const;
  Setting replacement(const char* attribute, int input, Formulas values) const;

 private:
  Dims largest_dims_of(TensorId tensor) const;

  const Model& model_;
  const Shapes& shapes_;
  const Node& node_;
  Cut cut_;
};

// Builds a flow in which each block of the outputs needs only the same block of some inputs.
class BlockFlow {
 public:
  using Adjust = std::function<void(Piece&, Formula block_count)>;

  explicit BlockFlow(const FlowCall& call) : BlockFlow(call, call.length()) {}
  BlockFlow(const FlowCall& call, Formula blocks);

  // These four pass over an absent input.
  BlockFlow& cut(int input, Cut cut);
  BlockFlow& cut(int input, int axis) { return cut(input, Cut{axis, call_.cut().outer}); }
  // Cuts an axis that has the dim `full`, and leaves the input whole if it is absent or 1.
  BlockFlow& cut_unless_broadcast(int input, int axis, Formula full);
  BlockFlow& broadcast(int input);  // Aligned with the output's last axis.

  BlockFlow& replacing(InputMask inputs, Adjust adjust);
  BlockFlow& never_empty();  // For kernels that refuse an empty tensor.
  BlockFlow& empty_only_in_batch() { return call_.axis() == 0 ? *this : never_empty(); }
  BlockFlow& empty_only_in_rows() {
    return call_.axis() + 1 < call_.output_rank() ? *this : never_empty();
  }
  BlockFlow& only_if(bool condition);
  Flow done() const;

 private:
  const FlowCall& call_;
  AxisFlow flow_;
  Formulas block_sizes_;  // By input.
  Adjust adjust_;
  bool takes_empty_ = true;
  bool is_possible_ = true;
};

// The range, or one element beside it where it is empty. `length` is never 0.
Range with_an_element(Range range, Formula length);
// For AxisFlow::most_pieces. The smallest images cost so little that a few rows more do not matter.
std::int64_t most_pieces_of_image(Formula length);
Formula clamp(Formula value, Formula low, Formula high);
bool is_always(Formula value, Formula other);

// The first input is cut as the output is. The caller says which range a piece needs.
AxisFlow through_first_input(const FlowCall& call);

}  // namespace memplan::operators
