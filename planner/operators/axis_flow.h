#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "planner/model/model.h"
#include "planner/operators/table.h"

// How an axis flows through a node: what it must be given to compute only a part of its outputs.
namespace memplan {

// An axis to cut along. Reshapes merge axes, so its dim is `outer` repetitions of the cut length,
// and a piece takes the same range of each.
struct Cut {
  int axis = 0;
  Formula outer = 1;

  bool operator==(const Cut&) const = default;
  Formula length_in(const TensorShape& shape) const {
    return floor_divide(shape.sizes()[axis], outer);
  }
};

struct Range {
  Formula begin = 0;
  Formula end = 0;

  bool operator==(const Range&) const = default;
  Formula size() const { return end - begin; }
  Range times(Formula factor) const { return {begin * factor, end * factor}; }
};

// An attribute or a list operand that a piece has in place of the node's own.
struct Setting {
  enum class Kind : std::uint8_t { kInt, kInts, kOperand, kRemoved };
  Kind kind = Kind::kInts;
  std::string attribute;
  int input = 0;
  Formulas values;
};

// The node, for one range of its outputs.
struct Piece {
  Range output;  // Includes what was asked for. The rest of it may hold wrong values.
  std::vector<Range> inputs;
  std::vector<Setting> settings;
  bool becomes_reshape = false;
};

struct AxisFlow {
  std::vector<std::optional<Cut>> inputs;  // An input without a cut is read whole,
  InputMask replaced_inputs = 0;           // or not at all.
  Formula blocks;                          // A piece has a whole number of these equal parts.
  std::int64_t overlap = 0;                // Of neighbouring pieces, in elements of input 0.
  // A kernel that refuses an empty piece is given an element more. With more pieces than this,
  // small inputs would take several times as long.
  std::int64_t most_pieces = INT64_MAX;
  // Each block of the outputs needs just the same block of each input that is cut.
  bool is_blockwise = false;
  std::function<Piece(Range)> piece_for;  // The range may be empty.
};

// Holds at every size that `shapes` stand for. Nothing if the node cannot be cut so.
std::optional<AxisFlow> flow_through(const Model& model, const Shapes& shapes, NodeId id, Cut cut);

// At the largest point, of convolutions, matrix products and attention; 0 for the rest.
double multiply_adds(const Model& model, const Shapes& shapes, NodeId id);

// Whether Slice and Concat can take it, and its size is a formula.
bool can_be_cut(const TensorShape& shape);
// Nothing unless the division is exact at every size.
std::optional<Formula> exact_quotient(Formula dividend, Formula divisor);
bool is_never_empty(Formula size);

int standard_opset(const Model& model);

}  // namespace memplan
