#pragma once

#include <memplan/state.h>

#include "runtime/engines/session/bindings.h"
#include "runtime/engines/session/bound_graph.h"
#include "runtime/engines/session/kernel_facts.h"

namespace memplan::session {

struct Request;

// A node that writes its tokens into a state's cache, at a position that another input gives.
struct CacheWriter {
  StatePair pair;
  bool appends = false;  // The cache grows in the plan, and the kernel can do that in place.
  TensorId position = kNoTensor;
  bool is_position_of_end = false;
  TensorId new_tokens = kNoTensor;
  std::int64_t new_token_axis = 0;
  bool wraps = false;
};

std::vector<CacheWriter> find_cache_writers(const PlannedModel& model, const BindingRules& rules,
                                            const Bindings& bindings, const FixedDims& fixed_dims);

// What the state is to know of this request. Refuses one whose tokens do not fit their caches.
absl::StatusOr<std::vector<CacheUse>> cache_uses(absl::Span<const CacheWriter> writers,
                                                 const Request& request);

}  // namespace memplan::session
