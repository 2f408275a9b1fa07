#pragma once

#include "planner/model/model.h"

namespace memplan {

// An attention in ONNX's plain operators: MatMul(Softmax(masked), values), where `masked` is made
// of `scores`, and those of MatMul(queries, keys).
struct WrittenAttention {
  TensorId queries = kNoTensor;  // The tokens are their last axis but one, as of the values.
  TensorId keys = kNoTensor;     // The tokens are their last axis.
  TensorId values = kNoTensor;
  TensorId scores = kNoTensor;
  TensorId masked = kNoTensor;
  std::vector<TensorId> scales = {};  // Single numbers that have gone into the scores.
};

// Nothing unless the node is the last product of one.
std::optional<WrittenAttention> written_attention(const Model& model, const Shapes& shapes,
                                                  NodeId id);

// The axis on which the pair's output is its input with one other tensor after it.
std::optional<int> appended_axis(const Model& model, const Shapes& shapes, const StatePair& pair);

}  // namespace memplan
