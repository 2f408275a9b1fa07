#pragma once

#include "planner/model/model.h"

namespace memplan {

// An attention that adds its tokens to two caches, and lets each see only those before it.
struct CachedAttention {
  std::vector<TensorId> token_inputs;  // They have the tokens on axis 1, as the node's result has.
  std::vector<TensorId> whole_inputs;
  std::vector<StatePair> caches;
  TensorId mask = kNoTensor;  // The last token's position is its sum less one,
  Formula total;              // and the node is told that the caches end here.
};

// Nothing unless the node is of that kind, in the form that exporters write.
std::optional<CachedAttention> cached_attention(const Model& model, const Shapes& shapes,
                                                NodeId id);

}  // namespace memplan
