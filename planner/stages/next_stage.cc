// Chooses the next stage: every node that waits for no size and no instruction.
//
// A tensor is waited for if the data decides its size, if an instruction makes it, or if its node
// waits. So the node that decides a size is in the stage, and all that reads its output is not.
// Sizes that do not depend on each other end the same stage.
//
// In `m = Greater(x, 0)  i = NonZero(m)  e = Exp(x)  y = GatherND(e, i)`, the stage has the first
// three nodes, and y is left for later.

#include "planner/stages/next_stage.h"

#include <algorithm>

#include "planner/operators/table.h"
#include "planner/symbolic/bounds.h"
#include "schema/onnx/proto_walk.h"

namespace memplan::stages {
namespace {

using Kind = Instruction::Kind;

constexpr Bytes kLargestCheapPortable = 1024;
constexpr int kMostNodesOfASmallLoop = 32;
constexpr Bytes kMostWeightsOfASmallLoop = Bytes{1} << 20;

bool is_exact(const TensorShape& shape) { return shape.is_sized() && !shape.is_sampled(); }

class RoundChooser {
 public:
  RoundChooser(const TracedPart& rest, const RoundRules& rules, ModelParts& parts)
      : rest_(rest),
        graph_(rest.inference.graph()),
        shapes_(rest.symbolic.shapes),
        rules_(rules),
        parts_(parts),
        is_awaited_(graph_.tensors.size()),
        is_instructed_(graph_.tensors.size()) {}

  Round choose() {
    for (const NodeId id : graph_.file_order) {
      const Node& node = graph_.nodes[id];
      const onnx::NodeProto* proto = rest_.nodes[id];
      if (std::ranges::count(node.outputs, kNoTensor) == std::ssize(node.outputs)) continue;
      bool waits = false;
      node.for_each_read([&](TensorId read) { waits = waits || is_awaited_[read]; });
      if (take_if_portable(node, *proto)) {
        node.for_each_output([&](TensorId output) { is_awaited_[output] = waits; });
      } else if (is_instruction(node, *proto) &&
                 (!waits || joins_an_instructions_output(node, *proto))) {
        round_.instructions.push_back(proto);
        node.for_each_output(
            [&](TensorId output) { is_awaited_[output] = is_instructed_[output] = true; });
      } else if (waits) {
        round_.later.push_back(proto);
        node.for_each_output([&](TensorId output) { is_awaited_[output] = true; });
      } else {
        round_.stage.push_back(proto);
        node.for_each_output([&](TensorId output) { note_size(output); });
      }
    }
    return std::move(round_);
  }

 private:
  const std::string& name(TensorId id) const { return graph_.tensors[id].name; }

  bool take_if_portable(const Node& node, const onnx::NodeProto& proto) {
    bool is_known = false;
    bool is_portable = node.is_deterministic && node.subgraphs.empty() && !node.is_custom;
    Bytes bytes = 0;
    node.for_each_output([&](TensorId output) {
      is_known |= parts_.is_portable(name(output));
      is_portable &= node.is_constant() || is_exact(shapes_[output]);
      bytes = std::max(bytes, shapes_[output].bytes);
    });
    if (is_known) return true;
    if (!traits_of(node).measures_input) {
      node.for_each_read([&](TensorId read) {
        is_portable &= graph_.tensors[read].origin == TensorOrigin::kInitializer ||
                       parts_.is_portable(name(read));
      });
    }
    if (is_portable)
      parts_.make_portable(proto, !node.is_constant() && bytes > kLargestCheapPortable);
    return is_portable;
  }

  // Only here is the shape of its members still known.
  bool joins_an_instructions_output(const Node& node, const onnx::NodeProto& proto) const {
    return kind_of_instruction(proto) == Kind::kConcatFromSequence &&
           is_instructed_[node.inputs[0]];
  }

  // An instruction copies whole bytes, and a later stage must declare the type of what it takes.
  bool can_pass(TensorId id) const {
    return id == kNoTensor || bit_width(shapes_[id].dtype) >= 8 ||
           bit_width(shapes_[id].member_dtype) >= 8;
  }

  // A stage costs more for each trip than such a body's kernels do, and has few tensors to plan.
  // ONNX Runtime would copy a sequence on each trip, though.
  bool is_small(const Node& loop, const onnx::NodeProto& proto) const {
    int nodes = 0;
    Bytes weights = 0;
    bool has_sequence = false;
    for (const TensorId id : loop.captures)
      weights += graph_.tensors[id].origin == TensorOrigin::kInitializer ? shapes_[id].bytes : 0;
    loop.for_each_output([&](TensorId id) { has_sequence |= bit_width(shapes_[id].dtype) == 0; });
    for_each_subgraph(proto, [&](const onnx::GraphProto& body) {
      for_each_node(body.node(),
                    [&](const onnx::NodeProto& node) { nodes += is_constant_node(node) ? 0 : 1; });
      for (const onnx::TensorProto& own : body.initializer())
        weights += tensor_bytes(static_cast<DatumType>(own.data_type()), own.dims()).value_or(0);
    });
    return !has_sequence && nodes <= kMostNodesOfASmallLoop && weights <= kMostWeightsOfASmallLoop;
  }

  bool is_instruction(const Node& node, const onnx::NodeProto& proto) const {
    const std::optional<Kind> kind = kind_of_instruction(proto);
    if (!kind || rules_.kept_whole.contains(&proto) ||
        !std::ranges::all_of(node.inputs, [&](TensorId id) { return can_pass(id); }) ||
        !std::ranges::all_of(node.outputs, [&](TensorId id) { return can_pass(id); }))
      return false;
    const bool takes_a_value = node.inputs[0] != kNoTensor &&
                               (is_instructed_[node.inputs[0]] ||
                                graph_.tensors[node.inputs[0]].origin == TensorOrigin::kGraphInput);
    switch (*kind) {
      // A stage would copy the whole sequence on each trip.
      case Kind::kAppend: return rules_.is_in_loop;
      case Kind::kConcatFromSequence: return takes_a_value;
      default:
        return rules_.may_divide &&
               !(rules_.keeps_small_loops && *kind != Kind::kIf && is_small(node, proto)) &&
               (node.inner_tensors > 0 || std::ranges::any_of(node.outputs, [&](TensorId id) {
                  return !is_exact(shapes_[id]);
                }));
    }
  }

  // A size without a formula is planned at its largest, which is vast if the data decides a dim.
  void note_size(TensorId id) {
    const TensorShape& shape = shapes_[id];
    const bool is_vast = shape.is_sampled() && !rest_.sizes.data_dims.empty();
    const bool can_be_read =
        !shape.is_sized() && !shape.is_sampled() && shape.dims && bit_width(shape.dtype) > 0;
    is_awaited_[id] = is_vast || (can_be_read && rules_.may_divide);
    if (is_vast) round_.unsized.push_back(name(id));
  }

  const TracedPart& rest_;
  const Graph& graph_;
  const Shapes& shapes_;
  const RoundRules& rules_;
  ModelParts& parts_;
  std::vector<bool> is_awaited_;     // By TensorId.
  std::vector<bool> is_instructed_;  // Likewise: whether an instruction of this round makes it.
  Round round_;
};

}  // namespace

Round choose_round(const TracedPart& rest, const RoundRules& rules, ModelParts& parts) {
  return RoundChooser(rest, rules, parts).choose();
}

std::optional<Interval> natural_range(const TracedPart& part, const std::string& tensor,
                                      std::size_t axis) {
  const Graph& graph = part.inference.graph();
  const NodeId producer = graph.producers[part.ids.at(tensor)];
  if (producer == kNoNode) return std::nullopt;
  const Node& node = graph.nodes[producer];
  const DataLimit limit = traits_of(node).data_limit;
  if (limit == DataLimit::kNone) return std::nullopt;
  const TensorShape& source =
      part.symbolic.shapes[node.inputs[limit == DataLimit::kSecondInput ? 1 : 0]];
  if (!is_exact(source) || !source.dims) return std::nullopt;
  const Formula most =
      limit == DataLimit::kSameAxis ? source.sizes().at(axis) : product(source.sizes());
  return most.is_known() ? std::optional(Interval{0, range_of(most).high}) : std::nullopt;
}

}  // namespace memplan::stages
