#pragma once

#include <memplan/schema.h>

// What is asked of a profile's stages.
namespace memplan {

inline bool has_stages(const DeviceResolvedMemSchema& schema) {
  return !schema.profiles.front().stages.empty();
}

absl::string_view name_of(Instruction::Kind kind);

// A copy of it. OutOfRange, with the counts, if there is no such stage.
absl::StatusOr<DeviceResolvedMemSchema> plan_of_stage(const DeviceResolvedMemSchema& schema,
                                                      std::int64_t profile, std::int64_t stage);

bool has_data_dims(const Profile& profile);  // Whether the data decides the size of any stage.

// By TensorId: the inputs that only subgraphs read. `Node` is a NodeInfo.
template <typename Node>
std::vector<bool> find_branch_inputs(const std::vector<TensorInfo>& tensors,
                                     const std::vector<Node>& nodes) {
  std::vector<bool> is_branch_input(tensors.size());
  for (const NodeInfo& node : nodes) {
    for (const TensorId id : node.captures)
      is_branch_input[id] = tensors[id].origin == TensorOrigin::kGraphInput;
  }
  for (const NodeInfo& node : nodes) {
    for (const TensorId id : node.inputs) {
      if (id != kNoTensor) is_branch_input[id] = false;
    }
  }
  return is_branch_input;
}

// The outputs of a stage's nodes that it has no size for, without its sequences.
std::vector<TensorId> unplanned_in_stage(const Profile& profile, const Stage& stage);

}  // namespace memplan
