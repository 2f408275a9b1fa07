// Puts a state back as it was before a run that has been dropped.
//
// A run destroys an input in two ways: a kernel writes into it, or its slot is given to a later
// output. The usual caches are got back at no cost to a run that succeeds. An extended input is
// still there, at the start of its output. New tokens go where there were only zeros, or past the
// end. Whatever else the run may overwrite is copied before it starts.
//
// With inputs in A and B, and their extended outputs in C and A, a run that fails at its end is
// undone backwards: the start of A goes to B, and then the start of C to A.

#include <algorithm>
#include <ranges>

#include "runtime/state/state_slots.h"
#include "schema/base/errors.h"

namespace memplan::internal {

// By slot.
std::vector<bool> StateSlots::find_output_slots() const {
  std::vector<bool> has_output(run_.slots);
  for (const Held& output : run_.outputs) has_output[output.slot] = true;
  return has_output;
}

void StateSlots::add_patches_in_place(std::size_t index, Patches& patches) const {
  const PlannedPair& pair = pairs()[index];
  const CacheUse& use = run_.uses[index];
  const Held& input = run_.inputs[index];
  const StridedRows rows = rows_of(index, input);
  if (rows.count * rows.bytes == 0 || (use.is_appended && use.written.empty())) return;
  const std::int64_t ranges = std::ssize(use.written);
  const bool knows_tokens = pair.token_axis != kNoAxis && bit_width(pair.dtype) >= 8 &&
                            (ranges == 1 || (pair.token_axis > 0 && ranges == input.shape[0]));
  if (!knows_tokens) {
    patches.held.push_back({memory_.data(input.slot), rows, /*is_sparse=*/!pair.grows});
    return;
  }
  const std::int64_t tokens = pair.tokens_in(input.shape);
  const std::int64_t reached = pair.grows ? tokens : std::min(run_.reached_before[index], tokens);
  const Bytes token_bytes = rows.bytes / tokens;
  const std::int64_t heads = rows.count / ranges;
  for (std::int64_t row = 0; row < ranges; ++row) {
    const auto add = [&](std::vector<Patch>& list, std::int64_t lowest, std::int64_t highest) {
      const std::int64_t begin = std::clamp(use.written[row].begin, lowest, highest);
      const std::int64_t end = std::clamp(use.written[row].end, lowest, highest);
      if (begin >= end) return;
      list.push_back({memory_.data(input.slot) + row * heads * rows.stride + begin * token_bytes,
                      {heads, (end - begin) * token_bytes, rows.stride}});
    };
    add(patches.held, 0, reached);
    add(patches.zeros, reached, tokens);
  }
}

StateSlots::Patches StateSlots::find_patches() const {
  const std::vector<bool> has_output = find_output_slots();
  Patches patches;
  for (std::size_t pair = 0; pair < held_.size(); ++pair) {
    const Held& input = run_.inputs[pair];
    if (input.slot == run_.outputs[pair].slot) {
      add_patches_in_place(pair, patches);
    } else if (has_output[input.slot] && !run_.uses[pair].is_extended &&
               bytes_of(pair, input) > 0) {
      patches.held.push_back({memory_.data(input.slot), rows_of(pair, input)});
    }
  }
  return patches;
}

// No lock in these two: only the run itself changes anything while it lasts.
absl::Status StateSlots::back_up(absl::FunctionRef<absl::StatusOr<DeviceTensor>(Bytes)> allocate) {
  if (run_.is_first || run_.awaits_copies || run_.backup) return absl::OkStatus();
  const std::vector<Patch> patches = find_patches().held;
  Bytes bytes = 0;
  for (const Patch& patch : patches) bytes += patch.rows.count * patch.rows.bytes;
  if (bytes == 0) return absl::OkStatus();
  // Until the copies are whole, no kernel has run, so there is nothing to undo.
  run_.is_untouched = true;
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor backup, allocate(bytes));
  if (backup.bytes() < bytes) return invalid("the backup needs ", bytes, " bytes");
  auto* next = backup.data_as<std::byte>();
  for (const auto& [data, rows, is_sparse] : patches) {
    MEMPLAN_RETURN_IF_ERROR(
        memory_.copy_rows(next, rows.bytes, data, rows, is_sparse, run_.stream));
    next += rows.count * rows.bytes;
  }
  run_.backup = std::move(backup);
  run_.is_untouched = false;
  return absl::OkStatus();
}

absl::Status StateSlots::mark_written(TensorId output) {
  const auto found = plan_->pair_of.find(output);
  if (found == plan_->pair_of.end() || !run_.uses[found->second].is_extended ||
      std::ranges::count(run_.written, found->second) > 0)
    return invalid("tensor ", output, " is no extended output that is still to be written");
  run_.written.push_back(found->second);
  return absl::OkStatus();
}

absl::Status StateSlots::roll_back() const {
  if (run_.is_untouched) return absl::OkStatus();
  const Patches patches = find_patches();
  if (!patches.held.empty() && !run_.backup) return refused("the run has no backup");
  const std::vector<bool> has_output = find_output_slots();
  for (const std::size_t pair : std::views::reverse(run_.written)) {
    const Held& input = run_.inputs[pair];
    const Held& output = run_.outputs[pair];
    if (!has_output[input.slot] || input.slot == output.slot) continue;
    const StridedRows rows = rows_of(pair, input);
    MEMPLAN_RETURN_IF_ERROR(memory_.copy_rows(
        memory_.data(input.slot), rows.stride, memory_.data(output.slot),
        {rows.count, rows.bytes, rows_of(pair, output).stride}, /*is_sparse=*/false, run_.stream));
  }
  const auto* next = run_.backup.data_as<std::byte>();
  for (const auto& [data, rows, is_sparse] : patches.held) {
    MEMPLAN_RETURN_IF_ERROR(memory_.copy_rows(
        data, rows.stride, next, {rows.count, rows.bytes, rows.bytes}, is_sparse, run_.stream));
    next += rows.count * rows.bytes;
  }
  for (const Patch& patch : patches.zeros) {
    for (std::int64_t row = 0; row < patch.rows.count; ++row)
      MEMPLAN_RETURN_IF_ERROR(
          memory_.zero(patch.data + row * patch.rows.stride, patch.rows.bytes, run_.stream));
  }
  return absl::OkStatus();
}

}  // namespace memplan::internal
