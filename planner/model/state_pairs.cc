#include "planner/model/state_pairs.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_split.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/state_pattern.h"

namespace memplan {
namespace {

absl::Status add_pairs(const Graph& graph, const std::string& pattern,
                       std::vector<StatePair>& pairs) {
  const std::pair<absl::string_view, absl::string_view> sides =
      absl::StrSplit(pattern, absl::MaxSplits('=', 1));
  const auto stars = std::ranges::count(sides.first, '*');
  if (sides.first.empty() || sides.second.empty() || stars > 1 ||
      std::ranges::count(sides.second, '*') != stars)
    return invalid("expected INPUT=OUTPUT, with one * in each or in neither");
  absl::flat_hash_map<absl::string_view, TensorId> outputs;
  for (TensorId id = 0; id < std::ssize(graph.tensors); ++id) {
    if (graph.tensors[id].is_graph_output) outputs[graph.tensors[id].name] = id;
  }
  const std::size_t earlier = pairs.size();
  for (const GraphInput& input : graph.inputs) {
    const std::string& name = graph.tensors[input.tensor].name;
    const std::optional<std::string> paired = output_paired_with(name, pattern);
    if (!paired) continue;
    const std::string& partner = *paired;
    const auto output = outputs.find(partner);
    if (output == outputs.end())
      return invalid("input ", quote(name), " would pair with ", quote(partner),
                     ", which is not an output");
    const NodeId producer = graph.producers[output->second];
    if (producer == kNoNode || graph.nodes[producer].is_constant())
      return invalid("output ", quote(partner), " is not computed, so it cannot be state");
    if (graph.tensors[input.tensor].is_graph_output)
      return invalid("input ", quote(name), " is an output too, so it cannot be overwritten");
    pairs.push_back({input.tensor, output->second});
  }
  return pairs.size() > earlier ? absl::OkStatus() : invalid("no input matches");
}

}  // namespace

bool is_state_input(const std::string& name, const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns, [&](absl::string_view pattern) {
    return output_paired_with(name, pattern).has_value();
  });
}

absl::StatusOr<std::vector<StatePair>> pair_states(const Graph& graph,
                                                   const std::vector<std::string>& patterns) {
  std::vector<StatePair> pairs;
  for (const std::string& pattern : patterns)
    MEMPLAN_RETURN_IF_ERROR(
        with_context("--state " + quote(pattern), add_pairs(graph, pattern, pairs)));
  absl::flat_hash_set<TensorId> paired;
  for (const StatePair& pair : pairs) {
    for (const TensorId id : {pair.input, pair.output}) {
      if (!paired.insert(id).second)
        return invalid("--state pairs ", quote(graph.tensors[id].name), " twice");
    }
  }
  return pairs;
}

}  // namespace memplan
