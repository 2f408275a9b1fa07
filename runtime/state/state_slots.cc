// A state's tensors take turns in slots, so that nothing is copied from one run to the next.
//
// As a run begins, each output gets a slot: its input's, if the kernel writes in place or appends,
// and otherwise a spare one. The input's slot becomes a spare once it has been read for the last
// time, so a later pair of the same run may take it. A commit makes the outputs the inputs. With
// two layers and one spare C, the outputs of inputs in A and B go to C and A, and B is the next
// run's spare.
//
// Slots are only a little larger than their tensors. When one is outgrown, all are enlarged to the
// next rung of a fixed ladder, so a token is moved some dozens of times, while attention reads it
// in every run.

#include "runtime/state/state_slots.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"

namespace memplan::internal {
namespace {

// The capacities that a growing cache can have.
struct Ladder {
  std::int64_t least_step = 0;
  std::int64_t steps_to_double = 0;
};
constexpr Ladder kOnHost = {.least_step = 8, .steps_to_double = 32};
// There, growing takes a call for each row, and on some GPUs attention builds and keeps a cuDNN
// graph for each capacity that it meets.
constexpr Ladder kOnCuda = {.least_step = 128, .steps_to_double = 4};

StateShape shape_in(const ResolvedPlan& plan, TensorId id) {
  const ShapeView shape = *plan.tensor(id)->shape;
  return {shape.begin(), shape.end()};
}

}  // namespace

StateSlots::StateSlots(std::shared_ptr<const PlannedState> plan, Allocation::Source source)
    : plan_(std::move(plan)),
      device_(source.backend),
      has_fixed_slots_(device_.is_cuda() && std::ranges::none_of(pairs(), &PlannedPair::grows)),
      memory_(std::move(source), plan_->layout.bytes) {}

absl::StatusOr<std::shared_ptr<StateSlots>> StateSlots::create(
    std::shared_ptr<const PlannedState> plan, Allocation::Source source) {
  std::shared_ptr<StateSlots> slots(new StateSlots(std::move(plan), std::move(source)));
  MEMPLAN_RETURN_IF_ERROR(slots->clear());
  return slots;
}

// Full-length caches come first, where the growth of the others never moves them.
absl::Status StateSlots::clear() {
  const StateLayout& layout = plan_->layout;
  std::vector<Bytes> full_sizes;
  held_.resize(pairs().size());
  for (const bool has_full_length : {true, false}) {
    for (std::size_t pair = 0; pair < held_.size(); ++pair) {
      if (pairs()[pair].has_full_length() != has_full_length) continue;
      held_[pair] = {full_sizes.size(), pairs()[pair].first_shape};
      full_sizes.push_back(layout.groups[layout.group_of[pair]].slot_bytes);
    }
  }
  spares_.assign(layout.groups.size(), {});
  phase_ = Phase::kEmpty;
  if (!has_fixed_slots_) {
    memory_.release();
    return absl::OkStatus();
  }
  for (std::size_t group = 0; group < spares_.size(); ++group) {
    for (std::int64_t spare = 0; spare < layout.groups[group].spares; ++spare) {
      spares_[group].push_back(full_sizes.size());
      full_sizes.push_back(layout.groups[group].slot_bytes);
    }
  }
  return memory_.rearrange(full_sizes, {}, 0, nullptr);
}

Bytes StateSlots::bytes_of(std::size_t pair, const Held& held) const {
  const StridedRows rows = rows_of(pair, held);
  return round_up(rows.count * rows.stride, plan_->alignment);
}

Bytes StateSlots::held_bytes() const {
  const std::scoped_lock lock(mutex_);
  return memory_.held_bytes();
}

absl::Status StateSlots::check_ready() const {
  if (phase_ == Phase::kRunning) return refused("the state is in use by another run");
  if (phase_ == Phase::kBroken)
    return refused(
        "a run was dropped and could not be undone, so the state is unusable until it is reset");
  return absl::OkStatus();
}

absl::Status StateSlots::check_room() const {
  MEMPLAN_RETURN_IF_ERROR(check_ready());
  for (std::size_t index = 0; index < held_.size(); ++index) {
    const PlannedPair& pair = pairs()[index];
    const std::int64_t tokens = pair.tokens_in(held_[index].shape);
    if (!pair.grows || tokens <= pair.most_tokens) continue;
    return absl::OutOfRangeError(absl::StrCat("the state is full: ", quote(pair.name), " holds ",
                                              tokens, " tokens, and the plan goes on from at most ",
                                              pair.most_tokens,
                                              "; truncate or reset it, or plan a longer range"));
  }
  return absl::OkStatus();
}

absl::StatusOr<State::InputShapes> StateSlots::next_shapes(
    const DeviceResolvedMemSchema& schema) const {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(plan_->check_is_for(schema));
  MEMPLAN_RETURN_IF_ERROR(check_room());
  State::InputShapes shapes;
  shapes.reserve(held_.size());
  for (std::size_t pair = 0; pair < held_.size(); ++pair)
    shapes.emplace_back(pairs()[pair].input, held_[pair].shape);
  return shapes;
}

absl::StatusOr<std::vector<DimSize>> StateSlots::dims() const {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(check_room());
  std::vector<DimSize> dims;
  for (std::size_t pair = 0; pair < held_.size(); ++pair) {
    for (std::size_t axis = 0; axis < held_[pair].shape.size(); ++axis) {
      const DimSize dim{pairs()[pair].dim_names[axis], held_[pair].shape[axis]};
      if (!dim.name.empty() && dim.size != kUnknownDim &&
          std::ranges::count(dims, dim.name, &DimSize::name) == 0)
        dims.push_back(dim);
    }
  }
  return dims;
}

absl::Status StateSlots::check_fit(const ResolvedPlan& plan, std::size_t index,
                                   bool is_copied) const {
  const PlannedPair& pair = pairs()[index];
  if (pair.keeps_when_empty && !is_copied)
    return refused("the state ", quote(pair.name),
                   " may stay as it is, so its output must be copied in");
  for (const TensorId id : {pair.input, is_copied ? pair.input : pair.output}) {
    MEMPLAN_ASSIGN_OR_RETURN(const ResolvedTensor tensor, plan.tensor(id));
    const Bytes bytes = tensor_bytes_or_negative(pair.dtype, *tensor.shape);
    if (!tensor.is_exact && !pair.grows)
      return refused("the data decides the size of the state ", quote(pair.name));
    if (tensor.dtype != pair.dtype || tensor.shape->size() != pair.largest.size() || bytes < 0 ||
        bytes > plan_->layout.groups[plan_->layout.group_of[index]].slot_bytes)
      return refused("the state is for another plan");
  }
  const ShapeView wanted = *plan.tensor(pair.input)->shape;
  const auto allows = [](std::int64_t held, std::int64_t dim) {
    return held == kUnknownDim || held == dim;
  };
  if (std::ranges::equal(held_[index].shape, wanted, allows)) return absl::OkStatus();
  return invalid("the state's ", quote(pair.name), " is ", format_shape(held_[index].shape),
                 ", and the run needs ", format_shape(wanted));
}

// It depends on the length alone, so that caches of one length have one shape, whatever has been
// done to each. A kernel refuses keys and values that differ in capacity.
std::int64_t StateSlots::capacity_for(std::size_t index, std::int64_t tokens) const {
  const PlannedPair& pair = pairs()[index];
  if (!pair.grows) return tokens;
  const Ladder& ladder = device_.is_cuda() ? kOnCuda : kOnHost;
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(tokens)));
  const std::int64_t step = std::max(ladder.least_step, power / ladder.steps_to_double);
  return std::max(tokens, std::min(round_up(tokens, step), pair.largest[pair.token_axis]));
}

absl::StatusOr<std::vector<CacheUse>> StateSlots::uses_by_pair(
    const ResolvedPlan& plan, absl::Span<const CacheUse> uses) const {
  std::vector<CacheUse> by_pair(held_.size());
  for (const CacheUse& use : uses) {
    const auto found = plan_->pair_of.find(use.output);
    if (found == plan_->pair_of.end()) return invalid("tensor ", use.output, " is not state");
    const PlannedPair& pair = pairs()[found->second];
    if ((use.is_appended || use.is_extended) &&
        (!pair.grows || bit_width(pair.dtype) < 8 || !plan.tensor(pair.output)->is_exact))
      return invalid("the state ", quote(pair.name), " cannot be appended to");
    by_pair[found->second] = use;
  }
  const auto is_copied = [](const CacheUse& use) { return use.is_copied && !use.is_appended; };
  if (std::ranges::any_of(uses, &CacheUse::is_copied) && !std::ranges::all_of(by_pair, is_copied))
    return invalid("either all of a run's outputs are copied into the state, or none");
  return by_pair;
}

void StateSlots::add_to_run(const ResolvedPlan& plan, std::size_t index, Run& run) const {
  const CacheUse& use = run.uses[index];
  const PlannedPair& pair = pairs()[index];
  const Held& before = held_[index];
  Held input{before.slot, shape_in(plan, pair.input)};
  const TensorId made = run.awaits_copies ? pair.input : pair.output;
  Held output{before.slot, shape_in(plan, made)};
  input.capacity = pair.tokens_in(input.shape);
  output.capacity = pair.tokens_in(output.shape);
  const bool is_exact = plan.tensor(made)->is_exact;
  if (use.is_appended) {
    input.capacity = capacity_for(index, std::max(input.capacity, output.capacity));
    output.capacity = input.capacity;
  }
  const bool knows_reach = use.tokens && pair.first_bytes.empty();
  input.reached = std::max(before.reached, knows_reach ? *use.tokens : output.capacity);
  output.reached = input.reached;
  run.inputs.push_back(std::move(input));
  run.outputs.push_back(std::move(output));
  run.reached_before.push_back(before.reached);
  run.lacks_length.push_back(!is_exact);
}

void StateSlots::assign_outputs(const Profile& profile, Run& run) const {
  for (const SlotMove& move : slot_moves(profile)) {
    if (run.uses[move.pair].is_appended || run.awaits_copies) continue;
    std::vector<std::size_t>& spares = run.spares[plan_->layout.group_of[move.pair]];
    if (!move.is_taking) {
      spares.push_back(run.inputs[move.pair].slot);
      continue;
    }
    if (spares.empty()) spares.push_back(run.slots++);
    run.outputs[move.pair].slot = spares.back();
    spares.pop_back();
  }
}

std::vector<Bytes> StateSlots::slots_for(const Run& run) const {
  std::vector<Bytes> sizes = memory_.slot_bytes();
  sizes.resize(run.slots);
  bool is_outgrown = false;
  for (std::size_t pair = 0; pair < held_.size(); ++pair) {
    for (const Held* held : {&run.inputs[pair], &run.outputs[pair]})
      is_outgrown |= bytes_of(pair, *held) > sizes[held->slot];
  }
  // The input's slot is enlarged too, since an output of the next run will have it.
  for (std::size_t pair = 0; is_outgrown && pair < held_.size(); ++pair) {
    Held roomy = run.outputs[pair];
    if (!run.uses[pair].is_appended) roomy.capacity = capacity_for(pair, roomy.capacity);
    const Bytes bytes = std::max(bytes_of(pair, roomy), bytes_of(pair, run.inputs[pair]));
    for (const std::size_t slot : {run.inputs[pair].slot, roomy.slot})
      sizes[slot] = std::max(sizes[slot], bytes);
  }
  return sizes;
}

absl::Status StateSlots::rearrange(const std::vector<Bytes>& slot_bytes,
                                   const std::vector<Held>& next, Stream stream) {
  const Bytes page = getpagesize();
  std::vector<StateMemory::Contents> contents;
  contents.reserve(next.size());
  Bytes untouched = 0;
  for (std::size_t pair = 0; pair < next.size(); ++pair) {
    const bool is_sparse = pairs()[pair].has_full_length();
    const StridedRows rows = rows_of(pair, next[pair]);
    const Bytes old_stride = phase_ == Phase::kEmpty ? 0 : rows_of(pair, held_[pair]).stride;
    const Bytes kept = phase_ == Phase::kEmpty ? 0 : rows.bytes;
    if (phase_ != Phase::kEmpty || rows.stride > rows.bytes)
      contents.push_back({next[pair].slot, {rows.count, kept, old_stride}, rows.stride, is_sparse});
    if (!is_sparse || device_.is_cuda() || next[pair].capacity == 0) continue;
    // A row may begin and end within a page.
    const Bytes written = rows.stride / next[pair].capacity * next[pair].reached;
    untouched += rows.count * std::max<Bytes>(rows.stride - round_up(written, page) - page, 0);
  }
  absl::Status status = memory_.rearrange(slot_bytes, contents, untouched, stream);
  if (status.ok()) held_ = next;
  if (!status.ok() && !absl::IsResourceExhausted(status)) phase_ = Phase::kBroken;
  return status;
}

absl::Status StateSlots::write_first_contents(const Run& run) const {
  for (std::size_t pair = 0; pair < held_.size(); ++pair) {
    const StridedRows rows = rows_of(pair, run.inputs[pair]);
    const auto* first = reinterpret_cast<const std::byte*>(pairs()[pair].first_bytes.data());
    std::byte* slot = memory_.data(run.inputs[pair].slot);
    if (rows.bytes == 0) continue;
    if (pairs()[pair].first_bytes.empty()) {
      MEMPLAN_RETURN_IF_ERROR(memory_.zero(slot, rows.count * rows.stride, run.stream));
      continue;
    }
    for (std::int64_t row = 0; row < rows.count; ++row)
      MEMPLAN_RETURN_IF_ERROR(memory_.backend().copy(
          slot + row * rows.stride, first + row * rows.bytes, rows.bytes, run.stream));
  }
  return absl::OkStatus();
}

absl::Status StateSlots::begin(const ResolvedPlan& plan, Stream stream,
                               absl::Span<const CacheUse> uses) {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(plan_->check_is_for(plan.schema()));
  MEMPLAN_RETURN_IF_ERROR(check_room());
  Run run{.spares = spares_,
          .slots = std::max(memory_.slot_bytes().size(), held_.size()),
          .stream = stream,
          .is_first = phase_ == Phase::kEmpty};
  MEMPLAN_ASSIGN_OR_RETURN(run.uses, uses_by_pair(plan, uses));
  run.awaits_copies = run.uses.front().is_copied;
  run.written.reserve(held_.size());
  for (std::size_t pair = 0; pair < held_.size(); ++pair) {
    MEMPLAN_RETURN_IF_ERROR(check_fit(plan, pair, run.awaits_copies));
    add_to_run(plan, pair, run);
  }
  assign_outputs(plan.ranged_profile(), run);
  if (has_fixed_slots_ && run.slots > memory_.slot_bytes().size())
    return refused("the state is for another plan");
  MEMPLAN_RETURN_IF_ERROR(
      with_context("the state cannot grow", rearrange(slots_for(run), run.inputs, stream)));
  if (absl::Status status = phase_ == Phase::kEmpty ? write_first_contents(run) : absl::OkStatus();
      !status.ok()) {
    clear().IgnoreError();
    return status;
  }
  run_ = std::move(run);
  phase_ = Phase::kRunning;
  return absl::OkStatus();
}

// No lock in these two: only the run itself changes anything while it lasts.
absl::StatusOr<DeviceTensor> StateSlots::tensor_of_run(TensorId tensor) const {
  const auto found = plan_->pair_of.find(tensor);
  if (found == plan_->pair_of.end())
    return absl::NotFoundError(absl::StrCat("tensor ", tensor, " is not state"));
  const PlannedPair& pair = pairs()[found->second];
  const Held& held = (tensor == pair.input ? run_.inputs : run_.outputs)[found->second];
  StateShape shape = held.shape;
  if (pair.grows) shape[pair.token_axis] = held.capacity;
  return memory_.view(held.slot, pair.dtype, shape);
}

absl::Status StateSlots::set_length(TensorId output, std::int64_t tokens) {
  const auto found = plan_->pair_of.find(output);
  if (found == plan_->pair_of.end() || output != pairs()[found->second].output ||
      !run_.lacks_length[found->second])
    return invalid("tensor ", output, " is no output of the state whose length is still open");
  const PlannedPair& pair = pairs()[found->second];
  Held& held = run_.outputs[found->second];
  if (tokens < 0 || tokens > held.capacity)
    return absl::OutOfRangeError(absl::StrCat("the state ", quote(pair.name), " would get ", tokens,
                                              " tokens, and the plan allows for ", held.capacity));
  held.shape[pair.token_axis] = tokens;
  held.capacity = tokens;
  run_.lacks_length[found->second] = false;
  return absl::OkStatus();
}

// The slots grow first, with the inputs still in them, so that a full budget loses nothing.
absl::Status StateSlots::copy_in(absl::Span<const NamedTensor> outputs) {
  const std::scoped_lock lock(mutex_);
  if (!run_.awaits_copies || outputs.size() != held_.size())
    return invalid("the run does not await a copy of each of these outputs");
  Run next = run_;
  std::vector<std::size_t> replaced;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const PlannedPair& pair = pairs()[index];
    const std::vector<std::int64_t>& shape = outputs[index].shape;
    if (pair.keeps_when_empty && std::ranges::count(shape, 0) > 0) continue;
    if (outputs[index].dtype != pair.dtype || shape.size() != pair.largest.size())
      return invalid("the output for ", quote(pair.name), " has another type or rank");
    Held& held = next.outputs[index];
    held.shape.assign(shape.begin(), shape.end());
    held.reached = held.capacity = pair.tokens_in(held.shape);
    replaced.push_back(index);
  }
  MEMPLAN_RETURN_IF_ERROR(check_shapes(next.outputs));
  MEMPLAN_RETURN_IF_ERROR(
      with_context("the state cannot grow", rearrange(slots_for(next), next.inputs, next.stream)));
  run_.awaits_copies = false;
  run_.outputs = std::move(next.outputs);
  for (const std::size_t index : replaced) {
    const Bytes bytes = tensor_bytes_or_negative(outputs[index].dtype, outputs[index].shape);
    if (bytes == 0) continue;
    MEMPLAN_RETURN_IF_ERROR(memory_.backend().copy(memory_.data(run_.outputs[index].slot),
                                                   outputs[index].data, bytes, run_.stream));
  }
  return absl::OkStatus();
}

absl::Status StateSlots::end(bool has_succeeded) {
  const std::scoped_lock lock(mutex_);
  const bool is_whole = std::ranges::count(run_.lacks_length, true) == 0;
  const bool is_dropped = !has_succeeded || !is_whole || run_.awaits_copies;
  if (is_dropped) {
    const bool is_as_it_was =
        run_.is_first || run_.awaits_copies || without_exceptions([&] { return roll_back(); }).ok();
    phase_ = is_as_it_was ? Phase::kFilled : Phase::kBroken;
  } else {
    held_ = std::move(run_.outputs);
    spares_ = std::move(run_.spares);
    phase_ = Phase::kFilled;
  }
  run_.backup = {};
  if (device_.is_cuda()) {
    last_run_ = memory_.backend().mark(run_.stream, std::nullopt).fence;
    // The state may be dropped while the run's work is still queued.
    MEMPLAN_RETURN_IF_ERROR(memory_.hold_until_done(run_.stream));
  }
  if (is_dropped && run_.is_first) MEMPLAN_RETURN_IF_ERROR(clear());
  if (has_succeeded && run_.awaits_copies) return refused("the outputs have not been copied in");
  return is_whole ? absl::OkStatus()
                  : refused("the data decides the length of an output, and it has not been set");
}

}  // namespace memplan::internal
