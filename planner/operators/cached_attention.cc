#include "planner/operators/cached_attention.h"

#include <algorithm>

#include "planner/operators/flow_call.h"

namespace memplan {
namespace {

enum GroupQueryInput : std::uint8_t {
  kPastKey = 3,
  kPastValue,
  kLastPosition,
  kTotal,
  kCosines,
  kSines,
  kPositions,
  kBias,
};

// The node that makes the tensor's numbers, behind any that only convert or relabel them.
const Node* source_of(const Graph& graph, TensorId& id) {
  while (id != kNoTensor && graph.producers[id] != kNoNode) {
    const Node& node = graph.nodes[graph.producers[id]];
    if (node.op != "Cast" && sharing_of(node).view != ViewWhen::kAlways) return &node;
    id = node.input(0);
  }
  return nullptr;
}

// The M of ReduceSum(M, axis 1) - 1.
TensorId summed_mask(const Model& model, const Shapes& shapes, TensorId id) {
  const Graph& graph = model.graph;
  const auto call_of = [&](TensorId output) {
    return operators::FlowCall(model, shapes, graph.producers[output], Cut());
  };
  const Node* difference = source_of(graph, id);
  if (difference == nullptr || difference->op != "Sub" ||
      call_of(id).constant(1) != std::vector<Number>{1})
    return kNoTensor;
  id = difference->input(0);
  const Node* sum = source_of(graph, id);
  if (sum == nullptr || sum->op != "ReduceSum" || !shapes[sum->input(0)].dims ||
      call_of(id).rank(0) != 2 || call_of(id).axes(1) != shapes::Ints{1})
    return kNoTensor;
  id = sum->input(0);
  return source_of(graph, id) == nullptr ? id : kNoTensor;
}

// An attribute that is not known here may let a token see later ones.
bool is_causal(const onnx::NodeProto& node) {
  constexpr std::array<std::string_view, 9> kHarmless = {
      "do_rotary",          "kv_num_heads", "local_window_size", "num_heads", "qk_norm_epsilon",
      "rotary_interleaved", "scale",        "smooth_softmax",    "softcap"};
  return std::ranges::all_of(node.attribute(), [&](const onnx::AttributeProto& attribute) {
    if (attribute.name() == "causal") return attribute.i() != 0;
    if (attribute.name() == "qk_output" || attribute.name() == "sliding_window_cache")
      return attribute.i() == 0;
    return std::ranges::count(kHarmless, attribute.name()) > 0;
  });
}

}  // namespace

std::optional<CachedAttention> cached_attention(const Model& model, const Shapes& shapes,
                                                NodeId id) {
  const Node& node = model.graph.nodes[id];
  if (node.op != "com.microsoft:GroupQueryAttention" || node.outputs.size() != 3 ||
      node.input(kPositions) != kNoTensor || node.input(kBias) != kNoTensor ||
      node.input(kTotal) == kNoTensor ||
      !is_causal(model.proto->graph().node(static_cast<int>(id))))
    return std::nullopt;
  const std::optional<Formulas>& total = shapes[node.input(kTotal)].values;
  CachedAttention found{.caches = {{node.input(kPastKey), node.outputs[1]},
                                   {node.input(kPastValue), node.outputs[2]}},
                        .mask = summed_mask(model, shapes, node.input(kLastPosition))};
  if (found.mask == kNoTensor || !total || total->size() != 1) return std::nullopt;
  found.total = total->front();
  for (std::size_t input = 0; input < node.inputs.size(); ++input) {
    if (node.inputs[input] == kNoTensor) continue;
    if (input < kPastKey) found.token_inputs.push_back(node.inputs[input]);
    if (input > kTotal) found.whole_inputs.push_back(node.inputs[input]);
  }
  return found;
}

}  // namespace memplan
