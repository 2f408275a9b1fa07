#include "runtime/arena/loaded_plan.h"

#include <algorithm>

#include "schema/base/errors.h"
#include "schema/plan/describe.h"

namespace memplan::internal {

absl::StatusOr<std::shared_ptr<const LoadedPlan>> LoadedPlan::load(
    DeviceResolvedMemSchema schema, const FeatureSet& supported,
    std::optional<std::uint64_t> expected_fingerprint, std::shared_ptr<CachingAllocator> fallback) {
  MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
  if (expected_fingerprint && *expected_fingerprint != schema.fingerprint) {
    return refused("the plan is for another graph: its fingerprint is ",
                   format_fingerprint(schema.fingerprint), ", not ",
                   format_fingerprint(*expected_fingerprint));
  }
  MEMPLAN_RETURN_IF_ERROR(supported.covers(schema.features));

  auto plan = std::make_shared<LoadedPlan>();
  plan->schema = std::make_shared<DeviceResolvedMemSchema>(std::move(schema));
  plan->resolutions = std::make_unique<ResolutionCache>(plan->schema);
  plan->fallback = std::move(fallback);
  for (const auto& [feature, operators] : plan->schema->features.entries())
    plan->shares_bytes |= !operators.empty();
  for (const Profile& profile : plan->schema->profiles) {
    plan->arena_bytes = std::max(plan->arena_bytes, profile.arena_bytes);
    LoadedProfile& loaded = plan->profiles.emplace_back(LoadedProfile{&profile});
    for (const NodeInfo& node : plan->schema->nodes) {
      FastSlot& fast = loaded.first_outputs.emplace_back();
      if (node.outputs.empty() || node.outputs[0] == kNoTensor) continue;
      const TensorSlot& slot = profile.tensors[node.outputs[0]];
      if (slot.placement == Placement::kArena) fast = {slot.offset, slot.bytes, slot.dtype};
    }
  }
  return plan;
}

}  // namespace memplan::internal
