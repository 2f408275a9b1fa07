// A state's tensors take turns in slots, so that nothing is copied between runs.
//
// As a run begins, each output gets a slot: its input's, if the kernel writes in place, and
// otherwise a spare one. The input's slot becomes a spare once it has been read for the last time,
// so a later pair of the same run may take it. A commit swaps each pair's input and output. With
// two layers and one spare C, the outputs of inputs in A and B go to C and A, and B is the next
// run's spare.

#include "runtime/state/state_slots.h"

#include <algorithm>

#include "runtime/arena/bind_dims.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/describe.h"

namespace memplan::internal {

StateSlots::Pair StateSlots::describe(const DeviceResolvedMemSchema& schema, std::size_t index) {
  const StatePair& planned = schema.profiles.front().states[index];
  const TensorSlot& first = schema.profiles.front().tensors[planned.input];
  const std::size_t rank = first.shape->size();
  Pair pair{{planned.input, planned.output},
            schema.tensors[planned.input].name,
            first.dtype,
            Shape(rank, kUnknownDim)};
  pair.dim_names.resize(rank);
  for (const Profile& profile : schema.profiles) {
    const StatePair& own = profile.states[index];
    if (profile.tensors[own.input].shape->size() != rank)
      throw std::invalid_argument("the state's rank differs between profiles");
    if (!own.is_in_place && own.token_axis != kNoAxis) {
      pair.planned.token_axis = own.token_axis;
      pair.first_shape[own.token_axis] = 0;
      pair.most_tokens =
          std::max(pair.most_tokens, profile.tensors[own.input].shape->at(own.token_axis));
    }
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (const DimRange* dim = dim_of_axis(profile, own.input, axis))
        pair.dim_names[axis] = dim->name;
    }
  }
  for (const InitialState& initial : schema.initial_states) {
    if (initial.input != planned.input) continue;
    pair.first_shape.assign(initial.shape.begin(), initial.shape.end());
    pair.first_bytes = initial.bytes;
  }
  return pair;
}

StateSlots::StateSlots(const DeviceResolvedMemSchema& schema, StateLayout layout,
                       DeviceTensor memory)
    : fingerprint_(schema.fingerprint),
      constants_(schema.deciding_constants),
      layout_(std::move(layout)),
      memory_(std::move(memory)) {
  for (std::size_t index = 0; index < layout_.group_of.size(); ++index) {
    const Pair& pair = pairs_.emplace_back(describe(schema, index));
    pair_of_[pair.planned.input] = index;
    pair_of_[pair.planned.output] = index;
  }
  clear();
}

void StateSlots::clear() {
  spares_.assign(layout_.groups.size(), {});
  Bytes offset = 0;
  for (std::size_t index = 0; index < pairs_.size(); ++index) {
    pairs_[index].input = {offset, pairs_[index].first_shape};
    offset += layout_.groups[layout_.group_of[index]].slot_bytes;
  }
  for (std::size_t group = 0; group < spares_.size(); ++group) {
    for (std::int64_t spare = 0; spare < layout_.groups[group].spares; ++spare) {
      spares_[group].push_back(offset);
      offset += layout_.groups[group].slot_bytes;
    }
  }
  phase_ = Phase::kEmpty;
}

absl::Status StateSlots::check_plan(const DeviceResolvedMemSchema& schema) const {
  const auto is_same = [](const StatePair& planned, const Pair& pair) {
    return planned.input == pair.planned.input && planned.output == pair.planned.output;
  };
  const bool fits = schema.fingerprint == fingerprint_ && schema.deciding_constants == constants_ &&
                    std::ranges::equal(schema.profiles.front().states, pairs_, is_same);
  return fits ? absl::OkStatus() : refused("the state is for another plan");
}

absl::Status StateSlots::check_ready() const {
  if (phase_ == Phase::kRunning) return refused("the state is in use by another run");
  if (phase_ == Phase::kBroken)
    return refused("a run failed midway, so the state is unusable until it is reset");
  return absl::OkStatus();
}

absl::Status StateSlots::check_room() const {
  MEMPLAN_RETURN_IF_ERROR(check_ready());
  for (const Pair& pair : pairs_) {
    const std::int64_t axis = pair.planned.token_axis;
    if (axis == kNoAxis || pair.input.shape[axis] <= pair.most_tokens) continue;
    return absl::OutOfRangeError(
        absl::StrCat("the state is full: ", quote(pair.name), " holds ", pair.input.shape[axis],
                     " tokens, and the plan goes on from at most ", pair.most_tokens,
                     "; reset it, or plan a longer range"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::pair<TensorId, StateSlots::Shape>>> StateSlots::next_shapes(
    const DeviceResolvedMemSchema& schema) const {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(check_plan(schema));
  MEMPLAN_RETURN_IF_ERROR(check_room());
  std::vector<std::pair<TensorId, Shape>> shapes;
  shapes.reserve(pairs_.size());
  for (const Pair& pair : pairs_) shapes.emplace_back(pair.planned.input, pair.input.shape);
  return shapes;
}

absl::StatusOr<std::vector<DimSize>> StateSlots::dims() const {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(check_room());
  std::vector<DimSize> dims;
  for (const Pair& pair : pairs_) {
    for (std::size_t axis = 0; axis < pair.dim_names.size(); ++axis) {
      const DimSize dim{pair.dim_names[axis], pair.input.shape[axis]};
      if (!dim.name.empty() && dim.size != kUnknownDim &&
          std::ranges::count(dims, dim.name, &DimSize::name) == 0)
        dims.push_back(dim);
    }
  }
  return dims;
}

DeviceTensor StateSlots::view(const Pair& pair, const Held& held) const {
  return {memory_.storage(), memory_.data_as<std::byte>() + held.offset, pair.dtype, held.shape,
          tensor_bytes_or_negative(pair.dtype, held.shape)};
}

absl::StatusOr<DeviceTensor> StateSlots::contents(absl::string_view input) const {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(check_ready());
  const auto pair = std::ranges::find(pairs_, input, &Pair::name);
  if (pair == pairs_.end()) return absl::NotFoundError("the state has no input " + quote(input));
  if (phase_ == Phase::kEmpty) return refused("the state is empty until its first run");
  return view(*pair, pair->input);
}

absl::Status StateSlots::reset() {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::kRunning) return check_ready();
  clear();
  return absl::OkStatus();
}

absl::Status StateSlots::check_fit(const ResolvedPlan& plan, std::size_t index) const {
  const Pair& pair = pairs_[index];
  const StatePair& planned = pair.planned;
  for (const TensorId id : {planned.input, planned.output}) {
    MEMPLAN_ASSIGN_OR_RETURN(const ResolvedTensor tensor, plan.tensor(id));
    const Bytes bytes = tensor_bytes_or_negative(pair.dtype, *tensor.shape);
    if (!tensor.is_exact)
      return refused("the data decides the size of the state ", quote(pair.name));
    if (tensor.dtype != pair.dtype || tensor.shape->size() != pair.input.shape.size() ||
        bytes < 0 || bytes > layout_.groups[layout_.group_of[index]].slot_bytes)
      return refused("the state is for another plan");
  }
  const ShapeView wanted = *plan.tensor(planned.input)->shape;
  const auto allows = [](std::int64_t held, std::int64_t dim) {
    return held == kUnknownDim || held == dim;
  };
  if (std::ranges::equal(pair.input.shape, wanted, allows)) return absl::OkStatus();
  return invalid("the state's ", quote(pair.name), " is ", format_shape(pair.input.shape),
                 ", and the run needs ", format_shape(wanted));
}

absl::Status StateSlots::assign_outputs(const Profile& profile) {
  std::vector<std::vector<Bytes>> spares = spares_;
  for (Pair& pair : pairs_) pair.output.offset = pair.input.offset;
  for (const SlotMove& move : slot_moves(profile)) {
    std::vector<Bytes>& own = spares[layout_.group_of[move.pair]];
    if (!move.is_taking) {
      own.push_back(pairs_[move.pair].input.offset);
      continue;
    }
    if (own.empty()) return refused("the state is for another plan");
    pairs_[move.pair].output.offset = own.back();
    own.pop_back();
  }
  spares_ = std::move(spares);
  return absl::OkStatus();
}

absl::Status StateSlots::begin(const ResolvedPlan& plan, Stream stream) {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(check_plan(plan.schema()));
  MEMPLAN_RETURN_IF_ERROR(check_room());
  for (std::size_t index = 0; index < pairs_.size(); ++index)
    MEMPLAN_RETURN_IF_ERROR(check_fit(plan, index));
  for (const Pair& pair : pairs_) {
    const Bytes bytes = phase_ == Phase::kEmpty ? plan.tensor(pair.planned.input)->bytes : 0;
    if (bytes == 0) continue;
    Backend& backend = *memory_.device()->backend();
    std::byte* slot = memory_.data_as<std::byte>() + pair.input.offset;
    MEMPLAN_RETURN_IF_ERROR(pair.first_bytes.empty()
                                ? backend.fill(slot, 0, bytes, stream)
                                : backend.copy(slot, pair.first_bytes.data(), bytes, stream));
  }
  MEMPLAN_RETURN_IF_ERROR(assign_outputs(plan.ranged_profile()));
  const auto shape_of = [&](TensorId id) {
    const ShapeView shape = *plan.tensor(id)->shape;
    return Shape(shape.begin(), shape.end());
  };
  for (Pair& pair : pairs_) {
    pair.input.shape = shape_of(pair.planned.input);
    pair.output.shape = shape_of(pair.planned.output);
  }
  phase_ = Phase::kRunning;
  return absl::OkStatus();
}

// No lock: nothing changes the pairs while a run lasts.
absl::StatusOr<DeviceTensor> StateSlots::tensor_of_run(TensorId tensor) const {
  const auto found = pair_of_.find(tensor);
  if (found == pair_of_.end())
    return absl::NotFoundError(absl::StrCat("tensor ", tensor, " is not state"));
  const Pair& pair = pairs_[found->second];
  return view(pair, tensor == pair.planned.input ? pair.input : pair.output);
}

void StateSlots::end(bool has_succeeded) {
  const std::scoped_lock lock(mutex_);
  for (Pair& pair : pairs_) std::swap(pair.input, pair.output);
  phase_ = has_succeeded ? Phase::kFilled : Phase::kBroken;
}

}  // namespace memplan::internal
