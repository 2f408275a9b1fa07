#pragma once

#include <memory>
#include <vector>

#include <memplan/device_memory_pool.h>

#include "runtime/allocator/caching_allocator.h"
#include "runtime/arena/resolution.h"

namespace memplan::internal {

struct LoadedProfile {
  const Profile* profile = nullptr;
  std::vector<FastSlot> first_outputs;  // By NodeId.
};

// A validated plan with its lookup tables. Shared by every arena that serves it.
class LoadedPlan {
 public:
  // Refuses a plan that is malformed, for another graph, or in need of undeclared features.
  static absl::StatusOr<std::shared_ptr<const LoadedPlan>> load(
      DeviceResolvedMemSchema schema, const FeatureSet& supported,
      std::optional<std::uint64_t> expected_fingerprint,
      std::shared_ptr<CachingAllocator> fallback);

  std::shared_ptr<const DeviceResolvedMemSchema> schema;
  std::unique_ptr<ResolutionCache> resolutions;
  std::vector<LoadedProfile> profiles;
  Bytes arena_bytes = 0;
  bool shares_bytes = false;  // Then an element's width matters, not only the tensor's size.
  std::shared_ptr<CachingAllocator> fallback;
};

}  // namespace memplan::internal
