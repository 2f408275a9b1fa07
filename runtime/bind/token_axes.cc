#include "runtime/bind/token_axes.h"

#include <algorithm>

#include "runtime/bind/parsed_model.h"
#include "runtime/ort/kernel_facts.h"
#include "schema/plan/formula_steps.h"

namespace memplan::session {

std::optional<std::size_t> token_axis_of(const Profile& profile, TensorId id) {
  if (profile.states.empty() || bit_width(profile.tensors[id].dtype) < 8) return std::nullopt;
  const auto& formulas = *profile.formulas;
  const auto is_tokens = [&](FormulaId size) {
    const auto has_it = [&](const StatePair& pair) {
      return pair.output == id || std::ranges::count(formulas.tensors[pair.input].shape, size) > 0;
    };
    return size != kNoFormula && formulas.steps[size].op == FormulaOp::kDim &&
           std::ranges::none_of(profile.states, has_it);
  };
  const std::vector<FormulaId>& shape = formulas.tensors[id].shape;
  const auto found = std::ranges::find_if(shape, is_tokens);
  return found != shape.end() ? std::optional(found - shape.begin()) : std::nullopt;
}

std::optional<Head> find_head(const BindingRules& rules, const Bindings& bindings) {
  const DeviceResolvedMemSchema& schema = rules.schema;
  const auto is_weight = [&](TensorId id) {
    return id == kNoTensor || bindings.roles[id] == Role::kConstant;
  };
  const auto is_read = [&](TensorId id) {
    return std::ranges::any_of(schema.nodes, [&](const NodeInfo& node) {
      return std::ranges::count(reads_of(node), id) > 0;
    });
  };
  const auto rank_of = [&](TensorId id) { return rules.profile.tensors[id].shape->size(); };
  for (NodeId id = std::ssize(schema.nodes) - 1; id >= 0; --id) {
    const NodeInfo& node = schema.nodes[id];
    if (!multiplies_rows(node.op) || !schema.tensors[node.outputs[0]].is_graph_output) continue;
    const Head head{id, node.inputs[0], node.outputs[0]};
    const Role role = bindings.roles[head.input];
    if ((role == Role::kWritten || role == Role::kAlias) && !rules.keeps_graph_as_given &&
        bindings.roles[head.output] == Role::kWritten &&
        rules.profile.tensors[head.output].placement == Placement::kExternal &&
        std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_weight) &&
        rank_of(head.input) == rank_of(head.output) &&
        token_axis_of(rules.profile, head.input) == rank_of(head.input) - 2 &&
        token_axis_of(rules.profile, head.output) == rank_of(head.output) - 2 &&
        !is_read(head.output))
      return head;
  }
  return std::nullopt;
}

}  // namespace memplan::session
