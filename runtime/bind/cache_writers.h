#pragma once

#include <vector>

#include <memplan/state.h>

#include "runtime/bind/confirm_order.h"

namespace memplan::session {

// A node that writes its tokens into a state's cache, at a position that another input gives.
struct CacheWriter {
  StatePair pair;
  bool appends = false;  // The cache grows in the plan, and the kernel can do that in place.
  TensorId position = kNoTensor;
  bool is_position_of_end = false;
  // If it is, each row's own end is told by the place of its last token. That may be worked out
  // from the row's ones in a mask, which is an input.
  TensorId last_tokens = kNoTensor;
  TensorId mask = kNoTensor;
  TensorId new_tokens = kNoTensor;
  std::int64_t new_token_axis = 0;
  bool wraps = false;
};

// An output of the state that starts with its input, and the step that writes it.
struct ExtendedCache {
  TensorId output = kNoTensor;
  std::size_t step = 0;
};

// How the kernels of one profile write its state.
struct CacheWriters {
  std::vector<CacheWriter> in_place;
  std::vector<ExtendedCache> extended;  // In the order of their steps.
  std::vector<TensorId> backed_up;      // The inputs that a run may have to copy whole.
};

absl::StatusOr<CacheWriters> find_cache_writers(const Constants& constants,
                                                const BindingRules& rules, const Bindings& bindings,
                                                const FixedDims& fixed_dims,
                                                absl::Span<const Step> steps);

}  // namespace memplan::session
