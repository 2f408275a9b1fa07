#pragma once

#include <memplan/device_memory_pool.h>

#include "tools/execute/kernels.h"

namespace memplan::execute {

struct ArenaResult {
  Values outputs;
  bool slots_were_exact = true;  // Every arena tensor had the planned type and shape.
};

// Runs every node twice in step, once into private buffers and once as an engine would out of
// `pool`, and compares each tensor when it is written and whenever it is read. Bytes are poisoned
// as they die. `start` holds the inputs and constants.
absl::StatusOr<ArenaResult> run_in_arena(const Graph& graph, Kernels& kernels,
                                         const DeviceMemoryPool& pool, absl::Span<std::byte> arena,
                                         const Values& start);

}  // namespace memplan::execute
