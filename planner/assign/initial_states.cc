#include "planner/assign/initial_states.h"

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/tensor_data.h"

namespace memplan {

absl::StatusOr<std::vector<InitialState>> initial_states(const Model& model,
                                                         const std::vector<Profile>& profiles,
                                                         ConstantSet& read) {
  // The graph numbers the dense initializers first, and then the sparse ones.
  const onnx::GraphProto& graph = model.proto->graph();
  std::vector<InitialState> states;
  for (std::size_t index = 0; index < model.graph.states.size(); ++index) {
    const TensorId input = model.graph.states[index].input;
    if (input >= graph.initializer_size() + graph.sparse_initializer_size()) continue;
    const std::string context =
        "the default of the state " + quote(model.graph.tensors[input].name);
    if (input >= graph.initializer_size()) return invalid(context, " is sparse");
    const onnx::TensorProto& tensor = graph.initializer(static_cast<int>(input));
    if (std::cmp_not_equal(tensor.dims_size(), profiles.front().tensors[input].shape->size()))
      return invalid(context, " has another rank than the state");
    absl::StatusOr<std::string> bytes = load_tensor_bytes(tensor, model.source);
    MEMPLAN_RETURN_IF_ERROR(with_context(context, bytes.status()));
    read.insert(&tensor);
    const bool has_tokens = std::ranges::any_of(profiles, [&](const Profile& profile) {
      const StatePair& pair = profile.states[index];
      return !pair.is_in_place && pair.token_axis != kNoAxis &&
             tensor.dims(static_cast<int>(pair.token_axis)) > 0;
    });
    if (has_tokens || bytes->find_first_not_of('\0') != std::string::npos)
      states.push_back({input, {tensor.dims().begin(), tensor.dims().end()}, *std::move(bytes)});
  }
  return states;
}

}  // namespace memplan
