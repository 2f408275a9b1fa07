#include "planner/verify/liveness.h"

#include <iterator>
#include <string_view>

#include <absl/container/flat_hash_map.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::verify {
namespace {

using NameCounts = absl::flat_hash_map<std::string_view, int>;

void collect_outer_reads(const Scope& scope, NameCounts& shadowed,
                         std::vector<std::string_view>& names) {
  for (const std::string& name : scope.defines) ++shadowed[name];
  for (const std::string& name : scope.reads) {
    if (!name.empty() && shadowed[name] == 0) names.emplace_back(name);
  }
  for (const Scope& child : scope.children) collect_outer_reads(child, shadowed, names);
  for (const std::string& name : scope.defines) --shadowed[name];
}

}  // namespace

absl::StatusOr<Liveness> derive_liveness(const Graph& graph, const std::vector<NodeId>& order) {
  const std::int64_t steps = std::ssize(order);
  Liveness liveness{std::vector<std::vector<TensorId>>(graph.nodes.size())};
  absl::flat_hash_map<std::string_view, TensorId> ids;
  for (const TensorInfo& tensor : graph.tensors) {
    ids[tensor.name] = std::ssize(liveness.born);
    liveness.born.push_back(tensor.origin == TensorOrigin::kNodeOutput ? steps : -1);
    liveness.last_needed.push_back(
        tensor.is_graph_output || tensor.origin == TensorOrigin::kGraphInput ? steps : -1);
  }
  for (std::int64_t step = 0; step < steps; ++step) {
    const Node& node = graph.nodes[order[step]];
    std::vector<TensorId>& reads = liveness.reads[order[step]];
    reads = node.inputs;
    std::erase(reads, kNoTensor);
    NameCounts shadowed;
    std::vector<std::string_view> captured;
    for (const Scope& scope : node.subgraphs) collect_outer_reads(scope, shadowed, captured);
    for (const std::string_view name : captured) reads.push_back(ids.at(name));

    for (const TensorId tensor : reads) {
      if (liveness.born[tensor] >= step) {
        return refused("step ", step, " runs ", describe_node(order[step], node),
                       " before its input ", quote(graph.tensors[tensor].name), " exists");
      }
      liveness.last_needed[tensor] = std::max(liveness.last_needed[tensor], step);
    }
    for (const TensorId tensor : node.outputs) {
      if (tensor == kNoTensor) continue;
      liveness.born[tensor] = step;
      liveness.last_needed[tensor] = std::max(liveness.last_needed[tensor], step);
    }
  }
  return liveness;
}

}  // namespace memplan::verify
