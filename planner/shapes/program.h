#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/container/node_hash_map.h>
#include <onnx/onnx_pb.h>

#include "planner/model/operator_traits.h"
#include "planner/shapes/trace.h"
#include "schema/onnx/proto_walk.h"

namespace onnx {
class OpSchema;
}

namespace memplan::shapes {

using Rule = void (*)(Call&);                     // Sets the outputs' types and shapes.
using Evaluator = Values (*)(Call&, int output);  // Empty if the contents cannot be known.

class FormulaCall;
using FormulaRule = void (*)(FormulaCall&);  // The same two, for every size at once.
using FormulaEvaluator = Elements (*)(Call&, int output);

// How to treat one operator at one opset version. Row, in operators/row.h, describes the rules.
struct Operator {
  std::string name;
  int opset = 0;
  const onnx::OpSchema* schema = nullptr;
  Rule rule = nullptr;
  Evaluator evaluator = nullptr;
  FormulaRule formula = nullptr;
  FormulaEvaluator formula_evaluator = nullptr;
  Rule check = nullptr;
  OperatorTraits traits;
  InputMask deciding_operands = 0;
  bool is_newer_than_known = false;  // So a node that seems invalid may not be.
};

using LookUpOperator = Operator (*)(const std::string& domain, const std::string& op, int opset);

using Slot = int;  // A value's place in its program's frame.
inline constexpr Slot kNoSlot = -1;
struct Program;

struct Step {
  const onnx::NodeProto* node = nullptr;
  NodeId id = 0;  // Within its graph.
  const Operator* op = nullptr;
  const Program* function = nullptr;
  bool fits_its_schema = true;
  std::vector<std::pair<std::string, const Program*>> subgraphs;  // By attribute name.
  absl::InlinedVector<Slot, 4> inputs;
  absl::InlinedVector<Slot, 4> outputs;
};

// A graph or function body with names resolved and nodes sorted, ready to run at many dims.
struct Program {
  Slot slot_count = 0;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<std::pair<Slot, Fact>> constants;
  std::vector<std::pair<Slot, Slot>> captures;  // Own slot, and slot in the enclosing program.
  std::vector<Step> steps;
  const onnx::FunctionProto* function = nullptr;
};

// Owns the programs of one model. The top-level program's slots are the Graph's tensor ids.
// Throws Refusal for a malformed node or subgraph.
class CompiledModel {
 public:
  CompiledModel(const onnx::ModelProto& model, const Graph& graph, LookUpOperator look_up);
  const Program& main() const { return *programs_.front(); }

 private:
  class Builder;
  LookUpOperator look_up_;
  FunctionTable functions_;
  std::vector<std::unique_ptr<Program>> programs_;
  absl::flat_hash_map<const onnx::FunctionProto*, const Program*> compiled_functions_;
  absl::node_hash_map<std::pair<std::string, int>, Operator> operators_;
};

Fact constant_fact(const onnx::TensorProto& tensor);
Fact constant_fact(const onnx::SparseTensorProto& tensor);

}  // namespace memplan::shapes
