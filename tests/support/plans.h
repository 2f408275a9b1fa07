#pragma once

#include <string>

#include <memplan/schema.h>

namespace memplan::test {

// Node i of a chain writes "t<i>", `floats` floats, from the output of node i - 1. Neighbours
// take turns in two slots. The last tensor is the graph's output; the input "x" is external.
inline DeviceResolvedMemSchema chain_plan(int nodes, std::int64_t floats) {
  const Bytes slot = (floats * 4 + 255) / 256 * 256;
  DeviceResolvedMemSchema schema{.fingerprint = 42, .tensors = {{"x", TensorOrigin::kGraphInput}}};
  Profile profile{.dims = {{"n", 1, std::max<std::int64_t>(floats, 1)}},
                  .arena_bytes = 2 * slot,
                  .lower_bound_bytes = 2 * slot};
  profile.tensors.push_back({.dtype = DatumType::kFloat32, .placement = Placement::kExternal});
  for (int i = 0; i < nodes; ++i) {
    schema.tensors.push_back({"t" + std::to_string(i), TensorOrigin::kNodeOutput, i == nodes - 1});
    schema.nodes.push_back({"", "Neg", {i}, {i + 1}});
    profile.order.push_back(i);
    profile.nodes.emplace_back();
    profile.tensors.push_back({.dtype = DatumType::kFloat32,
                               .shape = {{floats}},
                               .bytes = floats * 4,
                               .placement = Placement::kArena,
                               .offset = i % 2 * slot,
                               .first_step = i,
                               .last_step = std::min(i + 1, nodes - 1)});
  }
  schema.profiles = {profile};
  return schema;
}

// The same with formulas: every tensor has "n" floats.
inline DeviceResolvedMemSchema resolvable_chain_plan(int nodes, std::int64_t floats) {
  DeviceResolvedMemSchema schema = chain_plan(nodes, floats);
  Profile& profile = schema.profiles[0];
  profile.proved = true;
  internal::ProfileFormulas& formulas = profile.formulas.emplace();
  formulas.steps = {{.op = internal::FormulaOp::kDim}};
  formulas.tensors.resize(nodes + 1);
  formulas.nodes.resize(nodes);
  for (const int first : {1, 2}) {
    for (int id = first; id <= nodes; id += 2) {
      const TensorSlot& slot = profile.tensors[id];
      formulas.tensors[id] = {.shape = {0}, .buffer = static_cast<int>(formulas.stack.size())};
      formulas.stack.push_back({slot.first_step, slot.last_step, slot.offset, 256});
    }
  }
  return schema;
}

}  // namespace memplan::test
