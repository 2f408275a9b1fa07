#include "runtime/state/planned_state.h"

#include <algorithm>
#include <numeric>

#include <memplan/resolve.h>

#include "runtime/arena/bind_dims.h"
#include "runtime/state/batch_axes.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::internal {
namespace {

void add_profile(const Profile& profile, const StatePair& own, PlannedPair& pair) {
  const std::size_t rank = pair.largest.size();
  const std::vector<std::int64_t>& input = *profile.tensors[own.input].shape;
  const std::vector<std::int64_t>& output = *profile.tensors[own.output].shape;
  if (input.size() != rank || output.size() != rank)
    throw std::invalid_argument("the state's rank differs between profiles");
  pair.keeps_when_empty |= own.keeps_when_empty;
  if (own.token_axis != kNoAxis && !own.is_in_place) {
    pair.grows = true;
    pair.first_shape[own.token_axis] = 0;
    pair.most_tokens = std::max(pair.most_tokens, input[own.token_axis]);
  }
  if (own.token_axis != kNoAxis && (!own.is_in_place || !pair.grows))
    pair.token_axis = own.token_axis;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (const DimRange* dim = dim_of_axis(profile, own.input, axis))
      pair.dim_names[axis] = dim->name;
    const std::vector<FormulaId>* formulas =
        profile.formulas ? &profile.formulas->tensors[own.input].shape : nullptr;
    const bool varies =
        formulas != nullptr && axis < formulas->size() && (*formulas)[axis] != kNoFormula;
    if (varies || input[axis] != pair.fixed[axis] || output[axis] != pair.fixed[axis])
      pair.fixed[axis] = kUnknownDim;
    pair.largest[axis] = std::max({pair.largest[axis], input[axis], output[axis]});
  }
}

PlannedPair describe(const DeviceResolvedMemSchema& schema, std::size_t index) {
  const StatePair& planned = schema.profiles.front().states[index];
  const TensorSlot& first = schema.profiles.front().tensors[planned.input];
  const StateShape shape(first.shape->begin(), first.shape->end());
  PlannedPair pair{.input = planned.input,
                   .output = planned.output,
                   .name = schema.tensors[planned.input].name,
                   .dtype = first.dtype,
                   .largest = shape,
                   .fixed = shape,
                   .first_shape = StateShape(shape.size(), kUnknownDim),
                   .dim_names = std::vector<std::string>(shape.size())};
  for (const Profile& profile : schema.profiles) add_profile(profile, profile.states[index], pair);
  for (const InitialState& initial : schema.initial_states) {
    if (initial.input != planned.input) continue;
    pair.first_shape.assign(initial.shape.begin(), initial.shape.end());
    pair.first_bytes = initial.bytes;
  }
  return pair;
}

}  // namespace

StridedRows PlannedPair::rows_of(const StateShape& shape, std::int64_t capacity) const {
  const Bytes all = tensor_bytes_or_negative(dtype, shape);
  if (token_axis == kNoAxis || bit_width(dtype) < 8) return {1, all, all};
  const auto tokens = shape.begin() + token_axis;
  const Bytes token_bytes =
      std::reduce(tokens + 1, shape.end(), Bytes{bit_width(dtype) / 8}, std::multiplies());
  return {std::reduce(shape.begin(), tokens, std::int64_t{1}, std::multiplies()),
          *tokens * token_bytes, capacity * token_bytes};
}

PlannedState::PlannedState(const DeviceResolvedMemSchema& schema)
    : fingerprint(schema.fingerprint),
      constants(schema.deciding_constants),
      alignment(std::max(schema.alignment, kElementAlignment)),
      layout(state_layout(schema)) {
  std::vector<std::vector<std::size_t>> batch_axes = possible_batch_axes(schema);
  for (std::size_t index = 0; index < layout.group_of.size(); ++index) {
    PlannedPair& pair = pairs.emplace_back(describe(schema, index));
    pair.batch_axes = std::move(batch_axes[index]);
    input_names.push_back(pair.name);
    pair_of[pair.input] = index;
    pair_of[pair.output] = index;
  }
}

absl::Status PlannedState::check_is_for(const DeviceResolvedMemSchema& schema) const {
  const auto is_same = [](const StatePair& planned, const PlannedPair& pair) {
    return planned.input == pair.input && planned.output == pair.output;
  };
  const bool fits = schema.fingerprint == fingerprint && schema.deciding_constants == constants &&
                    std::ranges::equal(schema.profiles.front().states, pairs, is_same);
  return fits ? absl::OkStatus() : refused("the state is for another plan");
}

}  // namespace memplan::internal
