#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "planner/shapes/call.h"
#include "planner/shapes/trace.h"

namespace memplan::shapes {

// Ends a formula rule; the outputs that it has not set yet get no formulas.
struct NoFormula {};

// One node applied to formulas: all that a formula rule sees.
//
// A rule may require only what the node's ordinary rule checks too. Requiring less is always safe.
class FormulaCall final : public NodeView {
 public:
  enum class Sizes : std::uint8_t {
    kAtThisPoint,  // Constants, so that the rule can serve as the ordinary one.
    kTraced,
  };
  // Gives the size that stands for the node's data-dependent dim number `index`.
  using DataDim = std::function<Formula(int index, Formula bound)>;
  // Either may be empty; such sizes are then unknown.
  struct DataDims {
    DataDim bounded;
    DataDim open;
  };

  struct Output {
    std::optional<DatumType> dtype;  // By default the first input's.
    std::optional<Formulas> dims;
    std::optional<Formulas> contents;
  };
  struct Requirement {
    Formula formula;
    Interval allowed;
    const char* problem = "";
  };

  FormulaCall(const Call& call, Sizes sizes, DataDims data_dims = {})
      : NodeView(call),
        call_(call),
        sizes_(sizes),
        data_dims_(std::move(data_dims)),
        outputs_(call.outputs.size()) {}

  // Members of a sequence that are next to each other and have one shape.
  struct Stretch {
    Formulas dims;
    Formula count;
  };

  // Runs the rule as far as it gets.
  void run(FormulaRule rule);
  const std::vector<Output>& outputs() const { return outputs_; }
  const std::vector<Requirement>& requirements() const { return requirements_; }

  const Call& facts() const { return call_; }  // The node at the witness.
  bool has(int input) const override { return call_.has(input); }
  DatumType dtype(int input) const { return call_.in(input).dtype; }
  int rank(int input) const;                        // -1 if unknown.
  Formula dim(int input, std::int64_t axis) const;  // Unknown if the rank is.

  // These throw NoFormula if the rank or the number of elements is unknown.
  Formulas dims(int input) const;
  Formulas dims_of(const Fact& fact) const;
  const Members& members(int input) const;
  std::vector<Stretch> stretches(int input) const;  // Also where the length is a formula.
  Elements elements(int input) const;
  Formulas integers(int input) const;
  // A list that older opsets give as an attribute; empty if it is neither.
  Formulas list(std::string_view attribute, int input) const;
  Ints fixed_list(std::string_view attribute, int input) const;  // NoFormula if any may change.
  Formula scalar(int input) const;

  // These ignore an output that the node does not have.
  void set(int output, Formulas dims);
  void set_type(int output, DatumType dtype);
  void set_contents(Formulas contents) { outputs_.at(0).contents = std::move(contents); }

  // `problem` says what is wrong otherwise. These throw InvalidModel if it is wrong at every size.
  void require(Formula condition, const char* problem) { require(condition, {1, 1}, problem); }
  void require_equal(Formula a, Formula b, const char* problem) { require(a - b, {0, 0}, problem); }
  void require_at_most(Formula a, Formula b, const char* problem) {
    require(b - a, {0, INT64_MAX}, problem);
  }
  Formula divide_exactly(Formula a, Formula b);

  // A size from 0 to `bound` that the data decides. Unknown unless such sizes are being bounded.
  Formula data_dependent(int index, Formula bound) const;
  // A size from 0 to `bound` that stands for one of a few known alternatives.
  Formula open_choice(int index, Formula bound) const;
  // Where engines, or they and the specification, read a node differently: any size from the least
  // of the readings to the largest.
  Formula disputed(int index, const Formulas& readings) const;
  void warn(const char* problem) const;

 private:
  std::optional<Formulas> known_dims(const Fact& fact) const;
  bool has_members(const Fact& fact) const;
  void require(Formula formula, Interval allowed, const char* problem);

  const Call& call_;
  Sizes sizes_;
  DataDims data_dims_;
  std::vector<Output> outputs_;
  std::vector<Requirement> requirements_;
};

// Of formulas that are constant or unknown. Throws InvalidModel if one is negative.
Dims checked_dims(const Formulas& constants);

// The ordinary rule of an operator whose formula rule is its only one.
void infer_by_formula(Call& call);

// ONNX's inference, with the dims that the formula rule gives in place of its own.
void correct_by_formula(Call& call);

// Counts from the back if negative. Throws InvalidModel.
inline Formula& dim_at(Formulas& dims, std::int64_t axis) {
  return dims[normalize_axis(axis, dims.size())];
}

inline Formulas with_last(Formulas dims, Formula last) {
  dim_at(dims, -1) = last;
  return dims;
}

}  // namespace memplan::shapes
