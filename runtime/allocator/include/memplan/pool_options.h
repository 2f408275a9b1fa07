#pragma once

#include <cstdint>
#include <optional>

#include <memplan/device.h>

// What all the pools of <memplan/pools.h> and <memplan/typed_pools.h> take and report.
namespace memplan {

struct PoolOptions {
  std::optional<Device> device;  // By default the current CUDA device.
  std::optional<MemoryBudget> budget;
  Bytes alignment = 256;
  bool keeps_idle_memory = false;  // By default the host gets idle pages back within two seconds.
};

struct PoolStatistics {
  std::int64_t total_allocations = 0;
  std::int64_t total_deallocations = 0;
  std::int64_t active_allocations = 0;
  Bytes current_bytes = 0;  // As asked for.
  Bytes peak_bytes = 0;
  Bytes held_bytes = 0;            // Taken from the device.
  Bytes cached_bytes = 0;          // Held, and in no live block.
  double fragmentation_ratio = 0;  // The share of the cached bytes outside the largest free block.
  double mean_allocation_bytes = 0;
  std::int64_t cache_hits = 0;  // Allocations that needed no device allocation.
  std::int64_t cache_misses = 0;
};

}  // namespace memplan
