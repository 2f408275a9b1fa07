#include "tools/report/bill.h"

#include <algorithm>

#include "schema/plan/arithmetic.h"
#include "schema/plan/state_layout.h"

namespace memplan::report {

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
    if (schema.tensors[id].origin == TensorOrigin::kInitializer) add(bill.weight_bytes, slot);
    if (slot.placement == Placement::kExternal && slot.sharing == Sharing::kNone && !is_state[id])
      add(bill.external_bytes, slot);
    if (slot.placement == Placement::kDynamic) ++bill.dynamic_tensors;
  }
  for (const NodeInfo& node : schema.nodes) {
    if (node.is_constant() && !node.outputs.empty() && node.outputs[0] != kNoTensor)
      add(bill.weight_bytes, profile.tensors[node.outputs[0]]);
  }
  return bill;
}

}  // namespace memplan::report
