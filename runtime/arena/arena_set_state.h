#pragma once

#include <memory>
#include <vector>

#include "runtime/arena/growing_queue.h"
#include "runtime/arena/loaded_plan.h"

namespace memplan::internal {

struct ArenaSetState {
  Backend* backend = nullptr;
  std::optional<MemoryBudget> budget;
  Bytes arena_bytes = 0;
  Bytes guard_bytes = 0;  // Not 0 in checked mode.
  std::vector<std::shared_ptr<const LoadedPlan>> plans;
  std::shared_ptr<CachingAllocator> fallback;
  std::shared_ptr<GrowingQueue> queue;
  std::shared_ptr<std::atomic<std::int64_t>> frees = std::make_shared<std::atomic<std::int64_t>>();
};

}  // namespace memplan::internal
