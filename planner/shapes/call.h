#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "planner/shapes/fact.h"
#include "planner/shapes/node_view.h"
#include "planner/shapes/program.h"

namespace memplan::shapes {

class Interpreter;
using Facts = absl::InlinedVector<Fact*, 4>;  // Null for an absent one.

// One run of one program.
struct Frame {
  std::vector<Fact*> slots;
  const Call* caller = nullptr;  // The function call that attribute references resolve against.
};

// One node applied to facts: all that a rule or an evaluator sees.
class Call final : public NodeView {
 public:
  Call(Interpreter& interpreter, const Step& step, const Call* caller)
      : NodeView(*step.node, step.op->opset, caller,
                 step.function != nullptr ? step.function->function : nullptr),
        interpreter_(interpreter),
        step_(step),
        caller_(caller) {}

  const Step& step() const { return step_; }
  const Operator& op() const { return *step_.op; }
  std::string describe() const;
  Interpreter& interpreter() const { return interpreter_; }

  bool has(int input) const override { return input < input_count() && inputs[input] != nullptr; }
  Fact& in(int input) const;  // Throws InvalidModel if absent.
  Fact& out(int output = 0) const;

  // An input's contents, some of which may be unknown. Null if absent or wholly unknown.
  const Values* values(int input) const;
  const Values* values_of(Fact& fact) const;
  // Whether any contents that were asked for may differ at other sizes.
  bool has_read_varying_contents() const { return has_read_varying_contents_; }
  std::optional<Ints> ints(int input) const;  // Only if all are known.
  std::optional<Number> scalar(int input) const;
  // A list that older opsets give as an attribute: empty if it is neither, nullopt if unknown.
  std::optional<Ints> list(std::string_view attribute_name, int input) const;

  // These ignore an output that the node does not have.
  void set(int output, Fact fact);
  void set(int output, DatumType dtype, std::optional<Dims> dims) {
    set(output, tensor_fact(dtype, std::move(dims)));
  }
  void set_like(int output, int input) { set(output, in(input).without_values()); }

  // Runs a subgraph attribute. Valid only while the node's rule runs. Only a subgraph that runs
  // once, at every size and for any data, is `certain`.
  Facts run_subgraph(std::string_view attribute_name, const Facts& arguments,
                     bool is_certain = false) const;

  Facts inputs;
  Facts outputs;
  // Of an If whose condition the data decides: the outputs of each branch.
  std::shared_ptr<const std::pair<Facts, Facts>> branches;
  const Frame* frame = nullptr;

 private:
  Interpreter& interpreter_;
  const Step& step_;
  const Call* caller_;
  mutable bool has_read_varying_contents_ = false;
};

}  // namespace memplan::shapes
