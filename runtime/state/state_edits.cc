// What is done to a state between its runs. An edit that fails leaves the state as it was, so one
// that replaces the contents builds a second state first, and then takes that one's memory over.

#include <algorithm>
#include <numeric>

#include "runtime/device/owned_storage.h"
#include "runtime/state/state_slots.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"

namespace memplan::internal {
namespace {

std::int64_t product(const StateShape& shape, std::size_t begin, std::size_t end) {
  return std::reduce(shape.begin() + begin, shape.begin() + end, std::int64_t{1},
                     std::multiplies());
}

// Of several possible axes, it is the one that those rows could be meant for. Moving another would
// change the conversation in silence, so any doubt is an error.
absl::StatusOr<std::size_t> batch_axis_of(const PlannedPair& pair, const StateShape& shape,
                                          absl::Span<const std::int64_t> rows) {
  const auto cannot_be_meant = [&](std::size_t axis) {
    const bool has_other_size = pair.fixed[axis] != kUnknownDim && shape[axis] != std::ssize(rows);
    return has_other_size || std::ranges::max(rows) >= shape[axis];
  };
  std::vector<std::size_t> axes = pair.batch_axes;
  if (axes.size() > 1) std::erase_if(axes, cannot_be_meant);
  const auto stays_as_it_is = [&](std::size_t axis) {
    return shape[axis] == 1 && rows.size() == 1;
  };
  const bool are_all_alike = !axes.empty() && std::ranges::all_of(axes, stays_as_it_is);
  if (axes.size() == 1 || are_all_alike) return axes.front();
  return invalid("the plan does not tell which axis of ", quote(pair.name), ", which is ",
                 format_shape(shape), ", is the batch; give reorder its axis");
}

// How far the rows of a full-length cache on the host have anything but zeros.
std::int64_t tokens_written(const std::byte* data, StridedRows rows, std::int64_t capacity) {
  Bytes end = 0;
  for (std::int64_t row = 0; row < rows.count; ++row) {
    Bytes own = rows.bytes;
    while (own > end && data[row * rows.stride + own - 1] == std::byte{0}) --own;
    end = own;
  }
  return end == 0 ? 0 : (end - 1) / (rows.bytes / capacity) + 1;
}

}  // namespace

absl::Status StateSlots::edit(absl::FunctionRef<absl::Status(Stream)> work) {
  MEMPLAN_RETURN_IF_ERROR(check_ready());
  Backend& backend = memory_.backend();
  // The replays of a captured run cannot be followed.
  if (last_run_ != nullptr && !last_run_->wait())
    MEMPLAN_RETURN_IF_ERROR(backend.wait_for_device());
  MEMPLAN_ASSIGN_OR_RETURN(const std::shared_ptr<CUstream_st> stream, backend.create_stream());
  absl::Status status = work(stream.get());
  status.Update(backend.synchronize(stream.get()));
  return status;
}

// The spares are dropped, and each slot gets just its tensor's size.
absl::Status StateSlots::compact(std::vector<Held> next, Stream stream) {
  std::vector<Bytes> sizes = memory_.slot_bytes();
  if (!has_fixed_slots_) {
    sizes.assign(std::max(sizes.size(), next.size()), 0);
    for (std::size_t pair = 0; pair < next.size(); ++pair)
      sizes[next[pair].slot] = bytes_of(pair, next[pair]);
  }
  return rearrange(sizes, next, stream);
}

absl::StatusOr<std::shared_ptr<StateSlots>> StateSlots::filled_with(std::vector<Held> held,
                                                                    Fill fill,
                                                                    Stream stream) const {
  MEMPLAN_ASSIGN_OR_RETURN(std::shared_ptr<StateSlots> other, create(plan_, memory_.source()));
  for (std::size_t pair = 0; pair < held.size(); ++pair) {
    held[pair].slot = other->held_[pair].slot;
    held[pair].capacity = pairs()[pair].tokens_in(held[pair].shape);
  }
  MEMPLAN_RETURN_IF_ERROR(other->compact(held, stream));
  absl::Status status;
  for (std::size_t pair = 0; pair < held.size() && status.ok(); ++pair) {
    if (bytes_of(pair, held[pair]) > 0) status = fill(pair, held[pair], other->memory_, stream);
  }
  status.Update(memory_.backend().synchronize(stream));
  MEMPLAN_RETURN_IF_ERROR(status);
  other->phase_ = Phase::kFilled;
  return other;
}

void StateSlots::take_over(StateSlots& other) {
  std::swap(memory_, other.memory_);
  held_ = other.held_;
  spares_ = other.spares_;
  phase_ = other.phase_;
}

absl::Status StateSlots::check_shapes(const std::vector<Held>& held) const {
  absl::flat_hash_map<absl::string_view, std::int64_t> sizes;
  for (std::size_t index = 0; index < held.size(); ++index) {
    const PlannedPair& pair = pairs()[index];
    const StateShape& shape = held[index].shape;
    bool fits = shape.size() == pair.largest.size();
    for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
      fits = shape[axis] >= 0 && shape[axis] <= pair.largest[axis] &&
             (pair.fixed[axis] == kUnknownDim || shape[axis] == pair.fixed[axis]);
      const std::string& dim = pair.dim_names[axis];
      if (fits && !dim.empty() && sizes.try_emplace(dim, shape[axis]).first->second != shape[axis])
        return invalid(quote(pair.name), " is ", format_shape(shape), ", but another array has ",
                       printable(dim), "=", sizes.at(dim));
    }
    const Bytes bytes = tensor_bytes_or_negative(pair.dtype, shape);
    if (!fits || bytes < 0 ||
        bytes > plan_->layout.groups[plan_->layout.group_of[index]].slot_bytes)
      return absl::OutOfRangeError(absl::StrCat(
          quote(pair.name), " would be ", format_shape(shape), ", and the plan has it as ",
          format_shape(pair.fixed), ", up to ", format_shape(pair.largest)));
  }
  return absl::OkStatus();
}

absl::StatusOr<DeviceTensor> StateSlots::contents(absl::string_view input) {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(check_ready());
  const auto pair = std::ranges::find(pairs(), input, &PlannedPair::name);
  if (pair == pairs().end()) return absl::NotFoundError("the state has no input " + quote(input));
  if (phase_ == Phase::kEmpty) return refused("the state is empty until its first run");
  const std::size_t index = pair - pairs().begin();
  if (held_[index].capacity != pair->tokens_in(held_[index].shape)) {
    // Within its slot, so that views of the other tensors stay right.
    std::vector<Held> next = held_;
    next[index].capacity = pair->tokens_in(next[index].shape);
    MEMPLAN_RETURN_IF_ERROR(
        edit([&](Stream stream) { return rearrange(memory_.slot_bytes(), next, stream); }));
  }
  return memory_.view(held_[index].slot, pair->dtype, held_[index].shape);
}

absl::StatusOr<std::vector<StateArray>> StateSlots::arrays() {
  const std::scoped_lock lock(mutex_);
  std::vector<StateArray> arrays;
  MEMPLAN_RETURN_IF_ERROR(edit([&](Stream stream) -> absl::Status {
    for (std::size_t pair = 0; phase_ != Phase::kEmpty && pair < held_.size(); ++pair) {
      const StridedRows rows = rows_of(pair, held_[pair]);
      MEMPLAN_ASSIGN_OR_RETURN(
          const DeviceTensor block,
          DeviceTensor::allocate(Device::host(), std::max<Bytes>(rows.count * rows.bytes, 1)));
      for (std::int64_t row = 0; rows.bytes > 0 && row < rows.count; ++row) {
        MEMPLAN_RETURN_IF_ERROR(memory_.backend().copy(
            block.data_as<std::byte>() + row * rows.bytes,
            memory_.data(held_[pair].slot) + row * rows.stride, rows.bytes, stream));
      }
      MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor array,
                               block.view(0, pairs()[pair].dtype, held_[pair].shape));
      arrays.push_back({pairs()[pair].name, std::move(array)});
    }
    return absl::OkStatus();
  }));
  return arrays;
}

absl::Status StateSlots::load(absl::Span<const NamedTensor> arrays) {
  if (arrays.empty()) return reset();
  const std::scoped_lock lock(mutex_);
  for (const NamedTensor& array : arrays) {
    if (std::ranges::count(pairs(), array.name, &PlannedPair::name) == 0)
      return absl::NotFoundError("the state has no input " + quote(array.name));
  }
  std::vector<Held> held;
  std::vector<const std::byte*> sources;
  for (const PlannedPair& pair : pairs()) {
    if (std::ranges::count(arrays, pair.name, &NamedTensor::name) != 1)
      return invalid("the arrays must have ", quote(pair.name), " once");
    const NamedTensor& array = *std::ranges::find(arrays, pair.name, &NamedTensor::name);
    if (array.dtype != pair.dtype)
      return invalid(quote(pair.name), " is ", name_of(array.dtype), ", and the state has ",
                     name_of(pair.dtype));
    if (array.data == nullptr && std::ranges::count(array.shape, 0) == 0)
      return invalid("the data of ", quote(pair.name), " is null");
    held.push_back({.shape = {array.shape.begin(), array.shape.end()}});
    sources.push_back(static_cast<const std::byte*>(array.data));
  }
  MEMPLAN_RETURN_IF_ERROR(check_shapes(held));
  for (std::size_t pair = 0; pair < held.size(); ++pair) {
    if (!pairs()[pair].has_full_length()) continue;
    const std::int64_t capacity = pairs()[pair].tokens_in(held[pair].shape);
    const StridedRows rows = pairs()[pair].rows_of(held[pair].shape, capacity);
    held[pair].reached =
        device_.is_cuda() ? capacity : tokens_written(sources[pair], rows, capacity);
  }
  const auto fill = [&](std::size_t pair, const Held& own, const StateMemory& memory,
                        Stream stream) {
    return memory.copy_sparse(memory.data(own.slot), sources[pair],
                              tensor_bytes_or_negative(pairs()[pair].dtype, own.shape), stream);
  };
  return edit([&](Stream stream) -> absl::Status {
    MEMPLAN_RETURN_IF_ERROR(memory_.backend().order_after(stream, nullptr));
    MEMPLAN_ASSIGN_OR_RETURN(const auto other, filled_with(held, fill, stream));
    take_over(*other);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::shared_ptr<StateSlots>> StateSlots::copy() {
  const std::scoped_lock lock(mutex_);
  if (phase_ == Phase::kEmpty) return create(plan_, memory_.source());
  const auto fill = [&](std::size_t pair, const Held& own, const StateMemory& memory,
                        Stream stream) {
    return copy_rows(pair, rows_of(pair, held_[pair]), std::identity(), memory, own, stream);
  };
  std::shared_ptr<StateSlots> other;
  MEMPLAN_RETURN_IF_ERROR(edit([&](Stream stream) -> absl::Status {
    MEMPLAN_ASSIGN_OR_RETURN(other, filled_with(held_, fill, stream));
    return absl::OkStatus();
  }));
  return other;
}

// `rows` has the target's count, and this state's stride. The target is dense.
absl::Status StateSlots::copy_rows(std::size_t pair, StridedRows rows,
                                   absl::FunctionRef<std::int64_t(std::int64_t)> source_of,
                                   const StateMemory& memory, const Held& target,
                                   Stream stream) const {
  for (std::int64_t row = 0; row < rows.count; ++row) {
    std::byte* to = memory.data(target.slot) + row * rows.bytes;
    const std::byte* from = memory_.data(held_[pair].slot) + source_of(row) * rows.stride;
    MEMPLAN_RETURN_IF_ERROR(pairs()[pair].has_full_length()
                                ? memory.copy_sparse(to, from, rows.bytes, stream)
                                : memory.backend().copy(to, from, rows.bytes, stream));
  }
  return absl::OkStatus();
}

absl::Status StateSlots::reorder(absl::Span<const std::int64_t> rows,
                                 std::optional<int> given_axis) {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(check_ready());
  if (phase_ == Phase::kEmpty) return refused("the state is empty until its first run");
  if (rows.empty()) return invalid("a state needs at least one row");
  std::vector<Held> next = held_;
  std::vector<std::size_t> axes;
  for (std::size_t index = 0; index < next.size(); ++index) {
    const PlannedPair& pair = pairs()[index];
    StateShape& shape = next[index].shape;
    MEMPLAN_ASSIGN_OR_RETURN(const std::size_t axis, given_axis
                                                         ? absl::StatusOr<std::size_t>(*given_axis)
                                                         : batch_axis_of(pair, shape, rows));
    axes.push_back(axis);
    if (axis >= shape.size() || std::cmp_equal(axis, pair.token_axis) || bit_width(pair.dtype) < 8)
      return invalid(quote(pair.name), " cannot be reordered along axis ", given_axis.value_or(0));
    const auto [lowest, highest] = std::ranges::minmax(rows);
    if (lowest < 0 || highest >= shape[axis])
      return absl::OutOfRangeError(absl::StrCat("there is no row ", lowest < 0 ? lowest : highest,
                                                ": ", quote(pair.name), " has ", shape[axis]));
    shape[axis] = std::ssize(rows);
  }
  MEMPLAN_RETURN_IF_ERROR(check_shapes(next));
  const auto fill = [&](std::size_t pair, const Held& own, const StateMemory& memory,
                        Stream stream) {
    const std::size_t axis = axes[pair];
    const std::int64_t token_axis = pairs()[pair].token_axis;
    const bool has_heads = std::cmp_greater(token_axis, axis);
    const std::int64_t heads = has_heads ? product(own.shape, axis + 1, token_axis) : 1;
    const Bytes bytes = product(own.shape, axis + 1, own.shape.size()) / heads *
                        (bit_width(pairs()[pair].dtype) / 8);
    const StridedRows parts{product(own.shape, 0, axis + 1) * heads, bytes,
                            has_heads ? rows_of(pair, held_[pair]).stride : bytes};
    const auto source_of = [&](std::int64_t part) {
      const std::int64_t outer = part / heads / std::ssize(rows);
      return (outer * held_[pair].shape[axis] + rows[part / heads % rows.size()]) * heads +
             part % heads;
    };
    return copy_rows(pair, parts, source_of, memory, own, stream);
  };
  return edit([&](Stream stream) -> absl::Status {
    MEMPLAN_ASSIGN_OR_RETURN(const auto other, filled_with(next, fill, stream));
    take_over(*other);
    return absl::OkStatus();
  });
}

absl::Status StateSlots::truncate(std::int64_t tokens) {
  const std::scoped_lock lock(mutex_);
  MEMPLAN_RETURN_IF_ERROR(check_ready());
  std::vector<Held> next = held_;
  for (std::size_t index = 0; index < next.size(); ++index) {
    const PlannedPair& pair = pairs()[index];
    if (pair.token_axis == kNoAxis || bit_width(pair.dtype) < 8)
      return refused(quote(pair.name),
                     " is not kept token by token, so the state cannot be truncated; keep a copy "
                     "to go back to");
    if (phase_ == Phase::kEmpty && !pair.first_bytes.empty())
      return refused("the state has its defaults until its first run, and cannot be truncated");
    const std::int64_t length = phase_ == Phase::kEmpty ? 0 : held_[index].shape[pair.token_axis];
    if (tokens < 0 || tokens > length)
      return absl::OutOfRangeError(absl::StrCat("the state cannot keep ", tokens, " tokens, since ",
                                                quote(pair.name), " holds ", length));
    if (phase_ == Phase::kEmpty) continue;
    if (length != pairs().front().tokens_in(held_.front().shape))
      return refused(quote(pair.name), " and ", quote(pairs().front().name),
                     " differ in length, so the state cannot be truncated");
    next[index].reached = std::min(next[index].reached, tokens);
    if (!pair.grows) continue;
    next[index].shape[pair.token_axis] = tokens;
    next[index].capacity = tokens;
  }
  if (phase_ == Phase::kEmpty) return absl::OkStatus();
  return edit([&](Stream stream) -> absl::Status {
    MEMPLAN_RETURN_IF_ERROR(compact(next, stream));
    for (std::size_t pair = 0; pair < held_.size(); ++pair) {
      if (held_[pair].capacity == tokens) continue;
      const StridedRows rows = rows_of(pair, held_[pair]);
      const Bytes kept = rows.bytes / held_[pair].capacity * tokens;
      for (std::int64_t row = 0; kept < rows.bytes && row < rows.count; ++row)
        MEMPLAN_RETURN_IF_ERROR(memory_.zero(
            memory_.data(held_[pair].slot) + row * rows.stride + kept, rows.bytes - kept, stream));
    }
    return absl::OkStatus();
  });
}

absl::Status StateSlots::reset() {
  const std::scoped_lock lock(mutex_);
  return phase_ == Phase::kRunning ? check_ready() : clear();
}

}  // namespace memplan::internal
