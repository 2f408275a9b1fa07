#include "schema/plan/streaming.h"

#include <map>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"

namespace memplan {
namespace {

struct ListedWeight {
  Bytes bytes = 0;
  Bytes WeightBytes::* part = nullptr;  // Null if it is resident.
};

// By name, since stages share them.
void list_weights(const DeviceResolvedMemSchema& schema, const Profile& profile,
                  std::map<std::string, ListedWeight>& weights) {
  const auto list = [&](TensorId id) -> ListedWeight& { return weights[schema.tensors[id].name]; };
  for (TensorId id = 0; id < std::ssize(schema.tensors); ++id) {
    if (schema.tensors[id].origin == TensorOrigin::kInitializer)
      list(id).bytes = profile.tensors[id].bytes;
  }
  for (const NodeInfo& node : schema.nodes) {
    if (node.is_constant() && !node.outputs.empty() && node.outputs[0] != kNoTensor)
      list(node.outputs[0]).bytes = profile.tensors[node.outputs[0]].bytes;
  }
  for (const StreamedWeight& weight : profile.streamed)
    list(weight.tensor).part =
        weight.is_gathered() ? &WeightBytes::gathered : &WeightBytes::streamed;
  for (const Stage& stage : profile.stages)
    list_weights(stage.plan, stage.plan.profiles.front(), weights);
}

bool is_within_bounds(const DeviceResolvedMemSchema& schema, const Profile& profile,
                      const StreamedWeight& weight) {
  const TensorSlot& slot = profile.tensors[weight.tensor];
  const bool has_steps = 0 <= weight.fetch_step && weight.fetch_step <= weight.first_step &&
                         weight.first_step <= weight.last_step &&
                         is_index(weight.last_step, profile.order);
  if (!has_steps || slot.placement != Placement::kConstant || !slot.shape || slot.shape->empty() ||
      slot.bytes <= 0 || tensor_bytes(slot.dtype, *slot.shape).value_or(0) != slot.bytes)
    return false;
  if (weight.is_gathered()) {
    return is_index(weight.indices, schema.tensors) && slot.bytes % slot.shape->front() == 0 &&
           schema.tensors[weight.indices].origin == TensorOrigin::kGraphInput;
  }
  return weight.offset >= 0 && weight.offset % window_alignment(schema) == 0 &&
         slot.bytes <= profile.window_bytes - weight.offset;
}

}  // namespace

WeightBytes weight_bytes_of(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  std::map<std::string, ListedWeight> weights;
  list_weights(schema, profile, weights);
  WeightBytes sums;
  for (const auto& [name, weight] : weights) {
    sums.all = std::min(sums.all + weight.bytes, kMaxBytes);
    if (weight.part != nullptr)
      sums.*weight.part = std::min(sums.*weight.part + weight.bytes, kMaxBytes);
  }
  return sums;
}

Bytes held_for_weights(const DeviceResolvedMemSchema& plan) {
  Bytes most = 0;
  for (const Profile& profile : plan.profiles)
    most = std::max(most, weight_bytes_of(plan, profile).resident() + profile.folded_bytes +
                              profile.window_bytes);
  return most;
}

Bytes arena_and_weights(const DeviceResolvedMemSchema& plan) {
  return std::ranges::max_element(plan.profiles, {}, &Profile::window_offset)->window_offset() +
         held_for_weights(plan);
}

const StreamedWeight* find_streamed(const Profile& profile, TensorId tensor) {
  const auto found = std::ranges::find(profile.streamed, tensor, &StreamedWeight::tensor);
  return found != profile.streamed.end() ? &*found : nullptr;
}

absl::Status validate_streaming(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  if (profile.window_bytes < 0 || profile.window_offset() < 0 ||
      (profile.window_bytes > 0 && profile.window_offset() % window_alignment(schema) != 0))
    return invalid("a window of ", profile.window_bytes, " bytes does not fit the arena");
  std::vector<bool> is_listed(schema.tensors.size());
  for (const StreamedWeight& weight : profile.streamed) {
    if (!is_index(weight.tensor, is_listed) || is_listed[weight.tensor])
      return invalid("tensor ", weight.tensor, " is out of bounds or streamed twice");
    is_listed[weight.tensor] = true;
    if (!is_within_bounds(schema, profile, weight))
      return invalid(quote(schema.tensors[weight.tensor].name), " cannot be streamed as planned");
  }
  if (std::ranges::is_sorted(profile.streamed, {}, &StreamedWeight::fetch_step))
    return absl::OkStatus();
  return invalid("its weights are not in the order in which they are fetched");
}

}  // namespace memplan
