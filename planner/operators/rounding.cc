#include "planner/operators/rounding.h"

#include <algorithm>

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>

namespace memplan {
namespace {

using OperatorNames = absl::flat_hash_set<std::string>;
const OperatorNames* names(absl::string_view text) {
  return new OperatorNames(absl::StrSplit(text, ' '));
}

bool quantizes_its_input(const onnx::NodeProto& node) {
  static const OperatorNames* const always = names(
      "DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul QuantizeLinear MoE QMoE");
  constexpr std::int64_t kSinglePrecision = 1;
  const auto lowers_precision = [](const onnx::AttributeProto& attribute) {
    return attribute.name() == "accuracy_level" && attribute.i() > kSinglePrecision;
  };
  return always->contains(node.op_type()) ||
         std::ranges::any_of(node.attribute(), lowers_precision);
}

Arithmetic arithmetic_of_operator(const onnx::NodeProto& node) {
  static const OperatorNames* const exact = names(
      "Abs Add And Cast CastLike Clip Compress Concat ConcatFromSequence Constant ConstantOfShape "
      "DepthToSpace DequantizeLinear Div Dropout Equal Expand Flatten Gather GatherBlockQuantized "
      "GatherElements GatherND Greater GreaterOrEqual Identity If IsInf IsNaN Less LessOrEqual "
      "Loop Max MaxPool Min Mul Neg NhwcMaxPool NonZero Not Or Pad Range ReduceMax ReduceMin Relu "
      "ReorderInput ReorderOutput Reshape Scan ScatterElements ScatterND SequenceAt "
      "SequenceConstruct SequenceEmpty SequenceInsert Shape Size Slice "
      "SpaceToDepth Split SplitToSequence Squeeze Sub Tile Transpose Trilu Unsqueeze Where Xor");
  static const OperatorNames* const approximated = names(
      "Atan BiasGelu Cos Elu Erf Exp FastGelu Gelu HardSigmoid HardSwish LeakyRelu Log Mish PRelu "
      "Pow QuickGelu Reciprocal Resize Sigmoid Sin Softplus Sqrt Tanh Upsample");
  static const OperatorNames* const stepping = names(
      "ArgMax ArgMin Binarizer Ceil DynamicQuantizeLinear Floor Hardmax Mod NonMaxSuppression "
      "QuantizeLinear Round Shrink Sign ThresholdedRelu TopK TreeEnsemble TreeEnsembleClassifier "
      "TreeEnsembleRegressor Unique");
  const std::string& op = node.op_type();
  if (exact->contains(op)) return {.rounds = false, .sums = false};
  if (approximated->contains(op)) return {.sums = false};
  if (stepping->contains(op)) return {.rounds = false, .sums = false, .steps = true};
  return {.steps = quantizes_its_input(node)};
}

}  // namespace

Arithmetic arithmetic_of(const onnx::NodeProto& node, const FunctionTable& functions) {
  const onnx::FunctionProto* called = functions.called_by(node);
  Arithmetic all =
      called != nullptr ? Arithmetic{.rounds = false, .sums = false} : arithmetic_of_operator(node);
  const auto add = [&](const NodeList& nodes) {
    for (const onnx::NodeProto& inner : nodes) {
      const Arithmetic own = arithmetic_of(inner, functions);
      all = {all.rounds || own.rounds, all.sums || own.sums, all.steps || own.steps};
    }
  };
  if (called != nullptr) add(called->node());
  for_each_subgraph(node, [&](const onnx::GraphProto& graph) { add(graph.node()); });
  return all;
}

bool tells_only_of_overflow(const std::string& op) { return op == "IsNaN" || op == "IsInf"; }

}  // namespace memplan
