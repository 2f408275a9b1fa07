// The CPU provider keeps float16 as float32 between nodes that compute, and rounds it where it
// leaves a graph or enters a subgraph. Stages must not move those places: with x = 300, (x * x) / x
// is 300 if the product is not rounded, and infinite if it is.

#include "runtime/bind/stage_rounding.h"

#include <algorithm>
#include <set>

#include "runtime/ort/kernel_facts.h"
#include "schema/plan/stages.h"

namespace memplan::session {
namespace {

bool adds_a_rounding(const Profile& profile, const Block& block) {
  std::set<ValueId> made;
  for (const Instruction& instruction : block.instructions) {
    if (instruction.kind != Instruction::Kind::kRun) continue;
    for (const ValueId id : instruction.inputs) {
      if (made.contains(id) && profile.values[id].dtype == DatumType::kFloat16) return true;
    }
    made.insert(instruction.outputs.begin(), instruction.outputs.end());
  }
  return false;
}

// A stage repeats the nodes that compute from constants, also those of a graph around its own.
bool drops_a_rounding(const Stage& stage) {
  const auto is_outer_half = [&](TensorId id) {
    return id != kNoTensor &&
           stage.plan.profiles.front().tensors[id].dtype == DatumType::kFloat16 &&
           !stage.plan.tensors[id].name.starts_with(stage.place);
  };
  return std::ranges::any_of(stage.plan.nodes, [&](const NodeInfo& node) {
    return !node.is_constant() && !may_alias_input(node.op) &&
           std::ranges::any_of(node.outputs, is_outer_half);
  });
}

bool moves_a_rounding(const Profile& profile) {
  return std::ranges::any_of(profile.stages, drops_a_rounding) ||
         std::ranges::any_of(profile.blocks,
                             [&](const Block& block) { return adds_a_rounding(profile, block); });
}

}  // namespace

bool runs_in_stages(const DeviceResolvedMemSchema& plan, const Device& device) {
  return has_stages(plan) &&
         (device.is_cuda() || std::ranges::none_of(plan.profiles, moves_a_rounding));
}

}  // namespace memplan::session
