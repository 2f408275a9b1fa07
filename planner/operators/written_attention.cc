#include "planner/operators/written_attention.h"

#include "planner/operators/flow_call.h"

namespace memplan {
namespace {

using operators::FlowCall;

class Matcher {
 public:
  Matcher(const Model& model, const Shapes& shapes) : model_(model), shapes_(shapes) {}

  std::optional<WrittenAttention> match(const Node& product) {
    if (product.op != "MatMul") return std::nullopt;
    const Node& softmax = maker_of(before_cleaning(product.inputs[0]));
    if (softmax.op != "Softmax" || !is_over_keys(softmax)) return std::nullopt;
    found_.values = product.inputs[1];
    found_.masked = softmax.inputs[0];
    constexpr int kMostMaskingNodes = 6;
    return find_scores(found_.masked, kMostMaskingNodes) ? std::optional(found_) : std::nullopt;
  }

 private:
  const Node& maker_of(TensorId id) const {
    static const Node* const none = new Node();
    const NodeId maker = model_.graph.producers[id];
    return maker != kNoNode && can_be_cut(shapes_[id]) ? model_.graph.nodes[maker] : *none;
  }
  FlowCall call_of(const Node& node) const {
    return {model_, shapes_, model_.graph.producers[node.outputs[0]], {}};
  }
  bool has_shape_of_scores(TensorId id) const {
    return can_be_cut(shapes_[id]) && shapes_[id].sizes() == shapes_[found_.masked].sizes();
  }

  // PyTorch gives zeros for a row that is all masked. Neither that nor a cast changes a 0.
  TensorId before_cleaning(TensorId id) const {
    const Node& node = maker_of(id);
    if (node.op == "Cast" || node.op == "Identity") return before_cleaning(node.inputs[0]);
    if (node.op != "Where") return id;
    const Node& test = maker_of(node.inputs[0]);
    const bool zeroes_nans = test.op == "IsNaN" && test.inputs[0] == node.inputs[2] &&
                             call_of(node).constant(1) == std::vector<Number>{0};
    return zeroes_nans ? before_cleaning(node.inputs[2]) : id;
  }

  bool is_over_keys(const Node& softmax) const {
    constexpr int kFirstOverTheLastAxis = 13;
    const FlowCall call = call_of(softmax);
    return can_be_cut(shapes_[softmax.inputs[0]]) && call.rank(0) >= 2 &&
           call.axis_attribute(call.opset() >= kFirstOverTheLastAxis ? -1 : 1) == call.rank(0) - 1;
  }

  // Whatever lies between the scores and the Softmax is judged by what it makes of an element.
  bool find_scores(TensorId id, int depth) {
    if (depth < 0 || !has_shape_of_scores(id)) return false;
    found_.scores = id;
    found_.scales.clear();
    return is_scaled_product(id) || std::ranges::any_of(maker_of(id).inputs, [&](TensorId input) {
             return input != kNoTensor && find_scores(input, depth - 1);
           });
  }

  bool is_scaled_product(TensorId id) {
    const Node& node = maker_of(id);
    if (!has_shape_of_scores(id)) return false;
    if (node.op == "Cast" || node.op == "Tanh") return is_scaled_product(node.inputs[0]);
    if (node.op == "Mul" || node.op == "Div") {
      const TensorShape& scale = shapes_[node.inputs[1]];
      found_.scales.push_back(node.inputs[1]);
      return can_be_cut(scale) && product(scale.sizes()) == 1 && is_scaled_product(node.inputs[0]);
    }
    if (node.op != "MatMul") return false;
    found_.queries = node.inputs[0];
    found_.keys = node.inputs[1];
    return true;
  }

  const Model& model_;
  const Shapes& shapes_;
  WrittenAttention found_;
};

}  // namespace

std::optional<WrittenAttention> written_attention(const Model& model, const Shapes& shapes,
                                                  NodeId id) {
  const std::optional<WrittenAttention> found = Matcher(model, shapes).match(model.graph.nodes[id]);
  const auto is_matrix = [&](TensorId own) {
    return can_be_cut(shapes[own]) && shapes[own].dims->size() >= 2;
  };
  return found && std::ranges::all_of(std::array{found->queries, found->keys, found->values},
                                      is_matrix)
             ? found
             : std::nullopt;
}

std::optional<int> appended_axis(const Model& model, const Shapes& shapes, const StatePair& pair) {
  const NodeId id = model.graph.producers[pair.output];
  if (id == kNoNode) return std::nullopt;
  const Node& node = model.graph.nodes[id];
  if (node.op != "Concat" || node.inputs.size() != 2 || node.inputs[0] != pair.input ||
      !can_be_cut(shapes[pair.input]) || !can_be_cut(shapes[node.inputs[1]]))
    return std::nullopt;
  return FlowCall(model, shapes, id, {}).axis_attribute(0);
}

}  // namespace memplan
