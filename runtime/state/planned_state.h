#pragma once

#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <memplan/schema.h>

#include "runtime/state/state_memory.h"
#include "schema/plan/state_layout.h"

namespace memplan::internal {

using StateShape = absl::InlinedVector<std::int64_t, 8>;

// What all the profiles of a plan say of one pair.
struct PlannedPair {
  TensorId input = kNoTensor;
  TensorId output = kNoTensor;
  std::string name;  // The input's.
  DatumType dtype = DatumType::kUndefined;
  std::int64_t token_axis = kNoAxis;
  bool grows = false;  // Otherwise a pair with a token axis has its full length from the start.
  bool keeps_when_empty = false;
  std::int64_t most_tokens = 0;  // That any profile takes as input.
  StateShape largest;            // On each axis, of the input and the output.
  StateShape fixed;              // With kUnknownDim where the size can vary.
  StateShape first_shape;
  std::string first_bytes;              // Empty for zeros.
  std::vector<std::string> dim_names;   // By axis; empty for one that is not a named dim.
  std::vector<std::size_t> batch_axes;  // Those that may be the batch.

  bool has_full_length() const { return token_axis != kNoAxis && !grows; }
  // The shape's rows, with room for `capacity` tokens in each. Without tokens, it is one row.
  StridedRows rows_of(const StateShape& shape, std::int64_t capacity) const;
  std::int64_t tokens_in(const StateShape& shape) const {
    return token_axis == kNoAxis ? 1 : shape[token_axis];
  }
};

// All that a State needs of its plan. Its copies share it.
struct PlannedState {
  explicit PlannedState(const DeviceResolvedMemSchema& schema);
  absl::Status check_is_for(const DeviceResolvedMemSchema& schema) const;

  std::uint64_t fingerprint;
  std::optional<std::vector<DecidingConstant>> constants;
  Bytes alignment;
  StateLayout layout;
  std::vector<PlannedPair> pairs;
  std::vector<std::string> input_names;
  absl::flat_hash_map<TensorId, std::size_t> pair_of;
};

}  // namespace memplan::internal
