#include "tools/report/bill.h"

#include <algorithm>
#include <map>

#include "schema/plan/arithmetic.h"
#include "schema/plan/state_layout.h"

namespace memplan::report {
namespace {

// By name, since stages share them.
void list_weights(const DeviceResolvedMemSchema& schema, const Profile& profile,
                  std::map<std::string, Bytes>& weights) {
  for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
    if (schema.tensors[id].origin == TensorOrigin::kInitializer)
      weights[schema.tensors[id].name] = profile.tensors[id].bytes;
  }
  for (const NodeInfo& node : schema.nodes) {
    if (node.is_constant() && !node.outputs.empty() && node.outputs[0] != kNoTensor)
      weights[schema.tensors[node.outputs[0]].name] = profile.tensors[node.outputs[0]].bytes;
  }
  for (const Stage& stage : profile.stages)
    list_weights(stage.plan, stage.plan.profiles.front(), weights);
}

}  // namespace

Bill bill_of(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  Bill bill;
  const auto add = [](Bytes& total, const TensorSlot& slot) {
    total = std::min(total + slot.bytes, kMaxBytes);
  };
  bill.state_bytes = state_layout(schema).bytes;
  std::vector<bool> is_state(schema.tensors.size());
  for (const StatePair& pair : profile.states) {
    is_state[pair.input] = true;
    is_state[pair.output] = true;
    const TensorSlot& slot = profile.tensors[pair.output];
    if (pair.token_axis != kNoAxis)
      add(bill.state_bytes_per_token,
          {.bytes = slot.bytes / std::max<Bytes>(slot.shape->at(pair.token_axis), 1)});
  }
  for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
    const TensorSlot& slot = profile.tensors[id];
    if (slot.placement == Placement::kExternal && slot.sharing == Sharing::kNone && !is_state[id])
      add(bill.external_bytes, slot);
    if (slot.placement == Placement::kDynamic) ++bill.dynamic_tensors;
  }
  std::map<std::string, Bytes> weights;
  list_weights(schema, profile, weights);
  for (const auto& [name, bytes] : weights) add(bill.weight_bytes, {.bytes = bytes});
  return bill;
}

}  // namespace memplan::report
