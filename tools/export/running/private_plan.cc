#include "tools/export/running/private_plan.h"

#include <memplan/pack.h>

#include "planner/verify/liveness.h"
#include "schema/base/errors.h"
#include "schema/plan/streaming.h"

namespace memplan::running {

DeviceResolvedMemSchema without_sharing(DeviceResolvedMemSchema plan) {
  Profile& profile = plan.profiles.front();
  for (NodeSlot& node : profile.nodes) node = {};
  std::erase_if(profile.streamed, std::mem_fn(&StreamedWeight::is_gathered));
  profile.window_bytes = 0;
  for (StreamedWeight& weight : profile.streamed) {
    weight.offset = profile.window_bytes;
    profile.window_bytes += round_up(profile.tensors[weight.tensor].bytes, window_alignment(plan));
  }
  for (std::size_t id = 0; id < profile.tensors.size(); ++id) {
    TensorSlot& slot = profile.tensors[id];
    if (plan.tensors[id].origin == TensorOrigin::kGraphInput) {
      slot.placement = Placement::kExternal;
    } else if (slot.placement == Placement::kExternal && slot.sharing == Sharing::kView) {
      slot.placement = Placement::kArena;
    }
    slot.sharing = Sharing::kNone;
  }
  return plan;
}

DeviceResolvedMemSchema without_slots(DeviceResolvedMemSchema plan) {
  plan = without_sharing(std::move(plan));
  Profile& profile = plan.profiles.front();
  profile.streamed.clear();
  profile.window_bytes = 0;
  for (std::size_t id = 0; id < profile.tensors.size(); ++id) {
    Placement& placement = profile.tensors[id].placement;
    if (plan.tensors[id].origin == TensorOrigin::kNodeOutput && placement != Placement::kConstant)
      placement = Placement::kDynamic;
  }
  return plan;
}

absl::StatusOr<Bytes> place_privately(const Graph& graph, const std::vector<NodeId>& order,
                                      std::vector<ResolvedTensor>& tensors) {
  constexpr Bytes kVectorBytes = 256;  // No device's are wider.
  MEMPLAN_ASSIGN_OR_RETURN(const verify::Liveness liveness, verify::derive_liveness(graph, order));
  std::vector<Buffer> buffers;
  for (std::size_t id = 0; id < tensors.size(); ++id) {
    if (!tensors[id].shape) continue;
    const std::int64_t born = std::max<std::int64_t>(liveness.born[id], 0);
    buffers.push_back({born, std::max(born, liveness.last_needed[id]) + 1,
                       tensors[id].bytes + kVectorBytes, kVectorBytes});
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Packing packing, pack(buffers, {.effort = 0}));
  auto offset = packing.offsets.begin();
  for (ResolvedTensor& tensor : tensors) {
    if (tensor.shape) tensor.offset = *offset++ + tensor.offset % kVectorBytes;
  }
  return packing.height;
}

}  // namespace memplan::running
