#include "planner/advice/state_lengths.h"

#include <algorithm>

#include "planner/operators/table.h"

namespace memplan {

OpenStateLengths find_open_state_lengths(const ShapeInference& inference, const DimSpace& space) {
  const Graph& graph = inference.graph();
  Point bottom;
  for (const DimRange& dim : space.independent()) bottom.push_back(dim.min);
  const absl::StatusOr<DimPoint> lowest = space.point(bottom);
  const absl::StatusOr<DimPoint> top = space.point(space.top_corner());
  if (!lowest.ok() || !top.ok()) return {};

  OpenStateLengths open;
  const auto look = [&](shapes::Call& call) {
    for (const StatePair& pair : graph.states) {
      const Node& node = graph.nodes[graph.producers[pair.output]];
      const auto output = std::ranges::find(node.outputs, pair.output) - node.outputs.begin();
      if (call.step().id != graph.producers[pair.output] ||
          call.out(static_cast<int>(output)).is_shaped())
        continue;
      const auto input = std::ranges::find(node.inputs, pair.input) - node.inputs.begin();
      const auto fed =
          std::ranges::find(graph.inputs, pair.input, &GraphInput::tensor) - graph.inputs.begin();
      const Dims& longest = top->input_dims[fed];
      const SharingTraits& traits = sharing_of(node);
      const bool is_updated = input < std::ssize(node.inputs) &&
                              has_input(traits.cache_inputs, input) && traits.has_token_axis;
      const bool has_one_length = longest.size() >= 2 &&
                                  longest.end()[-2] == lowest->input_dims[fed].end()[-2] &&
                                  longest.end()[-2] > 0;
      if (is_updated && has_one_length) {
        open.like_inputs[graph.tensors[pair.output].name] = input;
      } else {
        open.needs_bounds = true;
      }
    }
  };
  inference.run(*top, look).IgnoreError();
  return open;
}

}  // namespace memplan
