#include "runtime/bind/bindings.h"

#include <algorithm>

#include "runtime/bind/parsed_model.h"
#include "runtime/ort/step_marker.h"
#include "schema/base/errors.h"
#include "schema/plan/describe.h"

// Goes through the plan's order, and gives each tensor its role. Leaving a tensor unbound is always
// safe for the others, since its slot then merely stays empty. What would have shared its bytes
// follows: its views are unbound too, and a Concat of it runs.
namespace memplan::session {
namespace {

class Binder {
 public:
  explicit Binder(const BindingRules& rules)
      : rules_(rules), schema_(rules.schema), profile_(rules.profile) {
    made_.roles.resize(schema_.tensors.size());
    made_.sources.resize(schema_.tensors.size());
    made_.runs.resize(schema_.nodes.size());
    made_.marked.resize(schema_.nodes.size());
  }

  absl::StatusOr<Bindings> bind() {
    std::vector<bool> exists;
    for (TensorId id = 0; id < std::ssize(schema_.tensors); ++id) {
      const TensorOrigin origin = schema_.tensors[id].origin;
      if (origin == TensorOrigin::kInitializer) made_.roles[id] = Role::kConstant;
      if (origin == TensorOrigin::kGraphInput) give_address(id, Role::kInput);
      exists.push_back(origin != TensorOrigin::kNodeOutput);
    }
    for (const NodeId id : profile_.order) {
      const NodeInfo& node = schema_.nodes[id];
      const std::vector<TensorId> reads = reads_of(node);
      if (!std::ranges::all_of(reads, [&](TensorId read) -> bool { return exists[read]; }))
        return refused("the plan runs ", describe_node(id, node), " before its input exists");
      const std::vector<TensorId> outputs = outputs_of(node);
      for (const TensorId output : outputs) exists[output] = true;
      bind_node(id, reads, outputs);
    }
    return std::move(made_);
  }

 private:
  const TensorSlot& slot(TensorId id) const { return profile_.tensors[id]; }

  void give_address(TensorId id, Role role) {
    made_.roles[id] = role;
    if (bit_width(slot(id).dtype) > 0) made_.sources[id] = {id};
  }

  void bind_node(NodeId id, const std::vector<TensorId>& reads,
                 const std::vector<TensorId>& outputs) {
    const auto set_roles = [&](Role role) {
      for (const TensorId output : outputs) made_.roles[output] = role;
    };
    const bool is_literal = schema_.nodes[id].is_constant();
    const bool may_fold = is_literal || !(rules_.keeps_graph_as_given || has_widened(outputs));
    if (may_fold && is_constant(reads, outputs)) return set_roles(Role::kConstant);
    if (has_widened(reads) || has_widened(outputs)) return run_as_given(id, outputs);
    const bool may_skip = !rules_.keeps_graph_as_given;
    if (may_skip &&
        std::ranges::all_of(outputs, [&](TensorId output) { return is_computable(output); }))
      return set_roles(Role::kComputed);
    if (may_skip && can_leave_out(id, outputs)) {
      set_roles(Role::kAlias);
      for (const TensorId output : outputs) made_.sources[output] = sources_of_alias(id, output);
      return;
    }
    made_.runs[id] = true;
    for (const TensorId output : outputs) {
      if (can_write(id, output)) give_address(output, Role::kWritten);
      if (can_mark(output)) made_.marked[id].push_back(output);
    }
  }

  // Which casts ONNX Runtime drops around such a node depends on who else reads its tensors, and on
  // whether they are outputs.
  void run_as_given(NodeId id, const std::vector<TensorId>& outputs) {
    made_.runs[id] = true;
    for (const TensorId output : outputs) {
      if (schema_.tensors[output].is_graph_output && can_write(id, output))
        give_address(output, Role::kWritten);
    }
  }

  bool is_constant(const std::vector<TensorId>& reads, const std::vector<TensorId>& outputs) const {
    const auto is_planned_so = [&](TensorId id) {
      return slot(id).placement == Placement::kConstant;
    };
    const auto is_known = [&](TensorId id) { return made_.roles[id] == Role::kConstant; };
    return std::ranges::all_of(outputs, is_planned_so) && std::ranges::all_of(reads, is_known);
  }

  bool is_computable(TensorId id) const {
    const DatumType dtype = slot(id).dtype;
    return rules_.guarantees[id].has_values && !schema_.tensors[id].is_graph_output &&
           (dtype == DatumType::kInt64 || dtype == DatumType::kInt32 || dtype == DatumType::kBool);
  }

  // Whether the provider may compute one of them in float32, though it is float16.
  bool has_widened(const std::vector<TensorId>& tensors) const {
    const auto is_half = [&](TensorId id) { return slot(id).dtype == DatumType::kFloat16; };
    return !rules_.device.is_cuda() && !rules_.rounds_float16 &&
           std::ranges::any_of(tensors, is_half);
  }

  bool may_have_address(TensorId id) const {
    const Placement placement = slot(id).placement;
    return rules_.guarantees[id].has_exact_shape && !rules_.is_refused[id] &&
           (placement == Placement::kArena || placement == Placement::kExternal);
  }

  // The tensors that an output of a skipped node is made of: one if it is a view, or else the
  // pieces of a Concat.
  std::vector<TensorId> parts_of(NodeId node, TensorId output) const {
    if (slot(output).sharing == Sharing::kView) return {slot(output).alias_of};
    std::vector<TensorId> pieces = reads_of(schema_.nodes[node]);
    std::erase_if(pieces, [&](TensorId piece) { return slot(piece).bytes == 0; });
    return pieces;
  }

  bool can_leave_out(NodeId node, const std::vector<TensorId>& outputs) const {
    if (profile_.nodes[node].action != NodeAction::kSkip) return false;
    return std::ranges::all_of(outputs, [&](TensorId output) {
      const std::vector<TensorId> parts = parts_of(node, output);
      return may_have_address(output) && !parts.empty() &&
             std::ranges::all_of(parts, [&](TensorId part) { return made_.has_address(part); });
    });
  }

  std::vector<TensorId> sources_of_alias(NodeId node, TensorId output) const {
    std::vector<TensorId> sources;
    for (const TensorId part : parts_of(node, output))
      std::ranges::copy(made_.sources[part], std::back_inserter(sources));
    std::ranges::sort(sources);
    sources.erase(std::ranges::unique(sources).begin(), sources.end());
    return sources;
  }

  // A Concat or a Split with some parts in place copies those onto themselves, which is harmless in
  // the arena. The caller's input, though, is never written.
  bool can_write(NodeId node, TensorId output) const {
    if (!may_have_address(output)) return false;
    if (slot(output).sharing != Sharing::kView) return true;
    return profile_.nodes[node].action == NodeAction::kRun &&
           slot(output).placement == Placement::kArena && made_.has_address(slot(output).alias_of);
  }

  bool can_mark(TensorId id) const {
    return is_markable(slot(id).dtype) && !rules_.is_unmarkable[id];
  }

  const BindingRules& rules_;
  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  Bindings made_;
};

}  // namespace

absl::StatusOr<Bindings> bind_tensors(const BindingRules& rules) { return Binder(rules).bind(); }

}  // namespace memplan::session
