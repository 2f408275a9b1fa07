#pragma once

#include <vector>

#include "runtime/bind/cache_writers.h"
#include "runtime/execute/signature.h"

namespace memplan::session {

// What the state is to know of this request. Refuses one whose tokens do not fit their caches. If a
// position is on the GPU, this waits for `stream` to read it.
absl::StatusOr<std::vector<CacheUse>> cache_uses(const CacheWriters& writers,
                                                 const Request& request, const DeviceStream& stream,
                                                 const WaitLimit& limit);

}  // namespace memplan::session
