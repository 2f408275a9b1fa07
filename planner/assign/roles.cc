// Gives each tensor and node the role that a set of features allows it, before any order is known.
//
// In file order, each output becomes a constant, a view of its input, or a value of its own in the
// arena, outside it, or dynamic. Then each node that runs gets the inputs that it could write over,
// and the parts that could lie inside their whole. The layout decides which of those happen.

#include "planner/assign/roles.h"

#include <iterator>

namespace memplan {
namespace {

class RoleAssigner {
 public:
  RoleAssigner(const Workload& workload, const FeatureSet& features)
      : workload_(workload),
        graph_(workload.graph),
        features_(features),
        roles_{std::vector<TensorRole>(graph_.tensors.size()),
               std::vector<NodeRole>(graph_.nodes.size())},
        is_constant_(graph_.tensors.size()),
        is_state_(graph_.tensors.size()) {
    for (const StatePair& pair : graph_.states) {
      is_state_[pair.input] = true;
      is_state_[pair.output] = true;
    }
  }

  Roles assign() {
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      const TensorOrigin origin = graph_.tensors[id].origin;
      if (origin == TensorOrigin::kInitializer) make_constant(id);
      if (origin != TensorOrigin::kGraphInput) continue;
      const bool in_arena = workload_.inputs_in_arena && is_sized(id) && !is_state_[id];
      place(id, in_arena ? Placement::kArena : Placement::kExternal);
      roles_.tensors[id].is_pinned = true;
    }
    for (const NodeId id : graph_.file_order) place_outputs(id);
    for (TensorId id = 0; id < std::ssize(graph_.tensors); ++id) {
      if (graph_.tensors[id].is_graph_output)
        roles_.tensors[roles_.tensors[id].value].is_pinned = true;
    }
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (roles_.nodes[id].action != NodeAction::kRun) continue;
      roles_.nodes[id].padded_workspace = round_up(workload_.workspaces[id], workload_.alignment);
      find_overwritable(id);
      find_parts(id);
    }
    count_folded_bytes();
    return std::move(roles_);
  }

 private:
  bool is_sized(TensorId tensor) const { return workload_.shapes[tensor].is_sized(); }

  void place(TensorId tensor, Placement placement) {
    const Bytes bytes = placement == Placement::kArena ? workload_.shapes[tensor].bytes : 0;
    roles_.tensors[tensor] = {.placement = placement,
                              .value = tensor,
                              .padded_bytes = round_up(bytes, workload_.alignment)};
  }

  void make_constant(TensorId tensor) {
    place(tensor, Placement::kConstant);
    is_constant_[tensor] = true;
  }

  bool can_fold(const Node& node) const {
    bool can = features_.has(Feature::kFold) && node.is_deterministic;
    if (can) node.for_each_read([&](TensorId tensor) { can = can && is_constant_[tensor]; });
    if (can)
      node.for_each_output([&](TensorId tensor) {
        can = can && is_sized(tensor) && !graph_.tensors[tensor].is_graph_output;
      });
    return can;
  }

  bool is_external_output(TensorId output) const {
    return graph_.tensors[output].is_graph_output &&
           (!workload_.outputs_in_arena || is_state_[output]);
  }

  // The caller expects a graph output where it asked for it, not in some other tensor's place.
  bool may_take_placement(TensorId output, TensorId source) const {
    return !graph_.tensors[output].is_graph_output ||
           (!is_external_output(output) && roles_.in_arena(source));
  }

  bool is_whole_view(NodeId id) const {
    const Node& node = graph_.nodes[id];
    if (node.input(0) == kNoTensor || node.outputs.empty() || node.outputs[0] == kNoTensor)
      return false;
    const TensorShape& input = workload_.shapes[node.inputs[0]];
    const bool both_dynamic =
        !input.is_sized() && !is_sized(node.outputs[0]) && bit_width(input.dtype) > 0;
    return (workload_.opportunities[id].is_no_op || (both_dynamic && only_relabels(node))) &&
           features_.has(Feature::kViews, node.op) &&
           may_take_placement(node.outputs[0], node.inputs[0]);
  }

  // Where part `index` of a Concat, Split or Slice may lie, or kNoOffset.
  Bytes part_offset(NodeId id, std::size_t index) const {
    const Opportunity& opportunity = workload_.opportunities[id];
    const std::string& op = graph_.nodes[id].op;
    if (index >= opportunity.part_offsets.size() || !features_.has(Feature::kConcat, op))
      return kNoOffset;
    if (opportunity.some_part_is_whole && !features_.has(Feature::kViews, op)) return kNoOffset;
    return opportunity.part_offsets[index] % workload_.alignment == 0
               ? opportunity.part_offsets[index]
               : kNoOffset;
  }

  void place_outputs(NodeId id) {
    const Node& node = graph_.nodes[id];
    NodeAction& action = roles_.nodes[id].action;
    const bool folds = can_fold(node);
    if (is_whole_view(id)) {
      const TensorRole& source = roles_.tensors[node.inputs[0]];
      roles_.tensors[node.outputs[0]] = {
          .placement = source.placement, .view_of = node.inputs[0], .value = source.value};
      is_constant_[node.outputs[0]] = folds;
      roles_.nodes[id].is_whole_view = true;
      action = NodeAction::kSkip;
      return;
    }
    if (folds || node.is_constant()) {
      node.for_each_output([&](TensorId tensor) { make_constant(tensor); });
      if (folds) action = NodeAction::kFolded;
      return;
    }
    std::size_t views = 0;
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const TensorId output = node.outputs[i];
      if (output == kNoTensor) continue;
      place(output, !is_sized(output)            ? Placement::kDynamic
                    : is_external_output(output) ? Placement::kExternal
                                                 : Placement::kArena);
      // A part of something outside the arena costs nothing, so there is nothing to weigh.
      const Bytes offset = joins_parts(node) ? kNoOffset : part_offset(id, i);
      if (offset == kNoOffset || roles_.in_arena(node.inputs[0]) ||
          !may_take_placement(output, node.inputs[0]))
        continue;
      const TensorRole& source = roles_.tensors[node.inputs[0]];
      roles_.tensors[output] = {source.placement, node.inputs[0], offset, source.value};
      ++views;
    }
    if (views > 0 && views == node.outputs.size()) action = NodeAction::kSkip;
  }

  void find_overwritable(NodeId id) {
    const Node& node = graph_.nodes[id];
    const InputMask mask = workload_.opportunities[id].overwritable_inputs;
    if (mask == 0 || !roles_.is_arena_value(node.outputs[0]) || !node.subgraphs.empty()) return;
    if (!features_.has(Feature::kInplace, node.op) &&
        !features_.has(Feature::kInplaceNorm, node.op))
      return;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!has_input(mask, i) || !roles_.in_arena(node.inputs[i])) continue;
      const TensorId value = roles_.tensors[node.inputs[i]].value;
      bool is_free = !roles_.tensors[value].is_pinned;
      // The same bytes may also come in as an operand that must stay intact.
      for (std::size_t other = 0; other < node.inputs.size(); ++other) {
        if (node.inputs[other] == kNoTensor || roles_.tensors[node.inputs[other]].value != value)
          continue;
        is_free = is_free && has_input(mask, other) && other >= i;
      }
      if (is_free) roles_.nodes[id].overwritable.push_back(node.inputs[i]);
    }
  }

  void find_parts(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (workload_.opportunities[id].part_offsets.empty()) return;
    const bool is_concat = joins_parts(node);
    if (!roles_.in_arena(is_concat ? node.outputs[0] : node.inputs[0])) return;
    // Engines lay out initializers as they like, so a Concat of one runs its own kernel.
    const auto is_initializer = [&](TensorId input) {
      return graph_.tensors[input].origin == TensorOrigin::kInitializer;
    };
    if (is_concat && std::ranges::any_of(node.inputs, is_initializer)) return;
    const std::vector<TensorId>& parts = is_concat ? node.inputs : node.outputs;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Bytes offset = part_offset(id, i);
      if (offset == kNoOffset || !roles_.in_arena(parts[i]) ||
          workload_.shapes[parts[i]].bytes == 0)
        continue;
      roles_.nodes[id].parts.push_back({i, roles_.tensors[parts[i]].value, offset});
    }
  }

  // Only results that a running node reads need keeping.
  void count_folded_bytes() {
    std::vector<bool> is_kept(graph_.tensors.size());
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (roles_.nodes[id].action != NodeAction::kRun) continue;
      graph_.nodes[id].for_each_read(
          [&](TensorId tensor) { is_kept[roles_.tensors[tensor].value] = true; });
    }
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      if (roles_.nodes[id].action != NodeAction::kFolded || graph_.nodes[id].is_constant())
        continue;
      graph_.nodes[id].for_each_output([&](TensorId tensor) {
        roles_.folded_bytes += is_kept[tensor] ? workload_.shapes[tensor].bytes : 0;
      });
    }
  }

  const Workload& workload_;
  const Graph& graph_;
  const FeatureSet& features_;
  Roles roles_;
  std::vector<bool> is_constant_;
  std::vector<bool> is_state_;
};

}  // namespace

Roles assign_roles(const Workload& workload, const FeatureSet& features) {
  return RoleAssigner(workload, features).assign();
}

}  // namespace memplan
