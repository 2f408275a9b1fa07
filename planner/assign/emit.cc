#include "planner/assign/emit.h"

#include <algorithm>
#include <numeric>

namespace memplan {
namespace {

Bytes bytes_without_reuse(const Workload& workload) {
  const Roles roles = assign_roles(workload, {});
  Bytes total = 0;
  for (const TensorRole& tensor : roles.tensors) total += tensor.padded_bytes;
  for (const NodeRole& node : roles.nodes) total += node.padded_workspace;
  return total;
}

// From the bottom up, which is the order that resolving keeps.
void add_stack(const Assignment& assignment, Bytes alignment, bool reuse,
               internal::ProfileFormulas& formulas) {
  const Layout& layout = assignment.layout;
  const std::vector<Bytes>& offsets = assignment.packing.offsets;
  std::vector<std::int32_t> order(layout.buffers.size());
  std::iota(order.begin(), order.end(), 0);
  // Empty buffers come first, so that nothing rests on one that the packer put anywhere.
  std::ranges::stable_sort(order, {}, [&](std::int32_t buffer) {
    return std::pair(layout.buffers[buffer].size > 0, offsets[buffer]);
  });
  std::vector<std::int32_t> places(order.size());
  for (const std::int32_t index : order) {
    const Buffer& buffer = layout.buffers[index];
    places[index] = static_cast<std::int32_t>(formulas.stack.size());
    formulas.stack.push_back({reuse ? buffer.lower : 0,
                              reuse ? buffer.upper - 1 : std::ssize(layout.order), offsets[index],
                              std::max(buffer.alignment, alignment)});
  }
  const auto place_of = [&](std::int64_t buffer) {
    return buffer == kNoBuffer ? internal::kNotStacked : places[buffer];
  };
  for (std::size_t id = 0; id < layout.tensors.size(); ++id)
    formulas.tensors[id].buffer = place_of(layout.tensors[id].buffer);
  for (std::size_t id = 0; id < layout.nodes.size(); ++id)
    formulas.nodes[id].workspace_buffer = place_of(layout.nodes[id].workspace_buffer);
}

}  // namespace

DeviceResolvedMemSchema emit_graph(const Graph& graph, const FeatureSet& allowed) {
  DeviceResolvedMemSchema schema{.fingerprint = graph.fingerprint,
                                 .tensors = graph.tensors,
                                 .nodes = {graph.nodes.begin(), graph.nodes.end()},
                                 .inner_nodes = graph.inner_nodes,
                                 .inner_tensors = graph.inner_tensors};
  for (const auto& entry : allowed.entries()) schema.features.set(entry.first, {});
  return schema;
}

Profile emit_profile(const Workload& workload, Assignment assignment,
                     internal::ProfileFormulas formulas, bool reuse) {
  add_stack(assignment, workload.alignment, reuse, formulas);
  const Packing& packing = assignment.packing;
  Layout& layout = assignment.layout;
  Profile profile{.arena_bytes = packing.height,
                  .lower_bound_bytes = layout.peak,
                  .no_reuse_bytes = bytes_without_reuse(workload),
                  .folded_bytes = assignment.roles.folded_bytes,
                  .optimal = packing.optimal,
                  .order_optimal = assignment.order_optimal,
                  .order = std::move(layout.order),
                  .formulas = std::move(formulas)};
  const auto offset_of = [&](std::int64_t buffer) {
    return buffer == kNoBuffer ? 0 : packing.offsets[buffer];
  };
  profile.tensors.reserve(layout.tensors.size());
  for (std::size_t id = 0; id < layout.tensors.size(); ++id) {
    const TensorShape& shape = workload.shapes[id];
    const TensorLayout& tensor = layout.tensors[id];
    TensorSlot& slot =
        profile.tensors.emplace_back(TensorSlot{.dtype = shape.dtype,
                                                .bytes = std::max<Bytes>(shape.bytes, 0),
                                                .placement = assignment.roles.tensors[id].placement,
                                                .offset = offset_of(tensor.buffer) + tensor.offset,
                                                .sharing = tensor.sharing,
                                                .alias_of = tensor.alias_of,
                                                .first_step = tensor.first_step,
                                                .last_step = tensor.last_step,
                                                .cause = shape.cause});
    if (shape.dims) slot.shape.emplace(shape.dims->begin(), shape.dims->end());
  }
  for (std::size_t id = 0; id < layout.nodes.size(); ++id) {
    NodeLayout& node = layout.nodes[id];
    profile.nodes.push_back({node.action, std::move(node.inputs_in_place),
                             offset_of(node.workspace_buffer),
                             node.workspace_buffer == kNoBuffer ? 0 : workload.workspaces[id]});
  }
  return profile;
}

void note_operators_used(const Graph& graph, const Assignment& assignment,
                         const FeatureSet& allowed, FeatureSet& used) {
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!assignment.layout.nodes[id].inputs_in_place.empty())
      used.add_operator(Feature::kConcat, node.op);
    node.for_each_output([&](TensorId output) {
      const Sharing sharing = assignment.layout.tensors[output].sharing;
      if (sharing == Sharing::kView)
        used.add_operator(
            assignment.roles.nodes[id].is_whole_view ? Feature::kViews : Feature::kConcat, node.op);
      if (sharing == Sharing::kInPlace)
        used.add_operator(
            allowed.has(Feature::kInplace, node.op) ? Feature::kInplace : Feature::kInplaceNorm,
            node.op);
    });
  }
}

}  // namespace memplan
