#include "tools/report/bill.h"

#include <algorithm>

#include "schema/arithmetic.h"

namespace memplan::report {

Bill bill_of(const DeviceResolvedMemSchema& schema, const Profile& profile) {
  Bill bill;
  const auto add = [](Bytes& total, const TensorSlot& slot) {
    total = std::min(total + slot.bytes, kMaxBytes);
  };
  for (std::size_t id = 0; id < schema.tensors.size(); ++id) {
    const TensorSlot& slot = profile.tensors[id];
    if (schema.tensors[id].origin == TensorOrigin::kInitializer) add(bill.weight_bytes, slot);
    if (slot.placement == Placement::kExternal && slot.sharing == Sharing::kNone)
      add(bill.external_bytes, slot);
    if (slot.placement == Placement::kDynamic) ++bill.dynamic_tensors;
  }
  for (const NodeInfo& node : schema.nodes) {
    if (node.op == "Constant" && !node.outputs.empty() && node.outputs[0] != kNoTensor)
      add(bill.weight_bytes, profile.tensors[node.outputs[0]]);
  }
  return bill;
}

}  // namespace memplan::report
