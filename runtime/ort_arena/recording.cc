// Turns a run's trace into a recording, and revises one that a run did not fit.
//
// A trace's allocations are buffers whose lifetimes count allocations and frees, so the packer
// gives them offsets. An allocation that outlives the run gets no slot, unless such outputs are
// most of the run's memory. A revision lets each slot grow to the largest request that it has stood
// for.

#include "runtime/ort_arena/recording.h"

#include <algorithm>
#include <map>

#include <memplan/pack.h>

#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::ort_arena {
namespace {

constexpr Bytes kLeastHeldOutputBytes = Bytes{1} << 20;

// An entry without a slot ends where it starts.
std::int64_t end_of_slot(const TraceEntry& entry, const Trace& entries, bool holds_outputs) {
  if (entry.freed != kOutlivesRun) return entry.freed;
  return holds_outputs ? entries.back().allocated + 1 : entry.allocated;
}

Recording measure(Trace entries, bool holds_outputs) {
  Recording recording{.holds_outputs = holds_outputs};
  std::map<std::int64_t, Bytes> changes;
  for (const TraceEntry& entry : entries) {
    if (entry.freed == kOutlivesRun && !holds_outputs) continue;
    changes[entry.allocated] += entry.size;
    changes[end_of_slot(entry, entries, holds_outputs)] -= entry.size;
    recording.arena_bytes = std::max(recording.arena_bytes, entry.offset + entry.size);
  }
  Bytes live = 0;
  for (const auto& [time, change] : changes) {
    live += change;
    recording.peak_bytes = std::max(recording.peak_bytes, live);
  }
  recording.entries = std::move(entries);
  return recording;
}

}  // namespace

absl::StatusOr<Recording> pack_trace(Trace entries, Bytes alignment, double effort,
                                     bool may_hold_outputs) {
  Bytes output_bytes = 0;
  for (TraceEntry& entry : entries) {
    entry.size = round_up(entry.size, alignment);
    output_bytes += entry.freed == kOutlivesRun ? entry.size : 0;
  }
  const bool holds_outputs = may_hold_outputs && output_bytes >= kLeastHeldOutputBytes &&
                             2 * output_bytes > measure(entries, true).peak_bytes;
  std::vector<Buffer> buffers;
  for (const TraceEntry& entry : entries)
    buffers.push_back({entry.allocated, end_of_slot(entry, entries, holds_outputs), entry.size});
  MEMPLAN_ASSIGN_OR_RETURN(const Packing packed, pack(buffers, {.effort = effort}));
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i].offset = packed.offsets[i];
  return measure(std::move(entries), holds_outputs);
}

absl::StatusOr<Recording> check_trace(Trace entries, Bytes alignment, bool holds_outputs) {
  const auto damaged = [] {
    return absl::DataLossError("the recordings are damaged: a size, offset or time is impossible");
  };
  Bytes total = 0;
  std::int64_t time = -1;
  for (const TraceEntry& entry : entries) {
    if (entry.size < 0 || entry.size > kMaxBytes - total || entry.offset < 0 ||
        entry.offset > kMaxBytes || entry.allocated <= time || entry.allocated == INT64_MAX ||
        (entry.freed != kOutlivesRun && entry.freed <= entry.allocated))
      return damaged();
    if (entry.offset % alignment != 0)
      return invalid("the recordings were made for a device with a smaller alignment than ",
                     alignment);
    total += entry.size;
    time = entry.allocated;
  }
  Recording recording = measure(std::move(entries), holds_outputs);
  if (recording.arena_bytes > total) return damaged();
  return recording;
}

bool has_same_order(const Recording& recording, const Trace& seen) {
  return std::ranges::equal(recording.entries, seen, {}, &TraceEntry::freed, &TraceEntry::freed);
}

std::optional<Trace> revise(const Recording& recording, Trace seen,
                            absl::Span<const std::int64_t> matches, Adoption adoption) {
  if (seen.size() < recording.entries.size() && adoption == Adoption::kAny) return seen;
  const bool takes_seen =
      seen.size() > recording.entries.size() ||
      (seen.size() == recording.entries.size() && adoption != Adoption::kLonger);
  Trace grown = recording.entries;
  bool has_changed = takes_seen;
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (matches[i] == kNoMatch) continue;
    TraceEntry& known = grown[matches[i]];
    // In another order, only an entry that kept its place is known to be the same tensor.
    if (takes_seen && seen.size() == grown.size() && known.freed != seen[i].freed) continue;
    const bool is_output = known.freed == kOutlivesRun;
    has_changed |= (!is_output || recording.holds_outputs) && seen[i].size > known.size;
    has_changed |= !is_output && seen[i].freed == kOutlivesRun;
    known.size = std::max(known.size, seen[i].size);
    seen[i].size = known.size;
    if (seen[i].freed == kOutlivesRun) known.freed = kOutlivesRun;
  }
  if (!has_changed) return std::nullopt;
  return takes_seen ? std::move(seen) : std::move(grown);
}

std::string format_trace_csv(const Recording& recording) {
  std::string text = "id,lower,upper,size\n";
  for (std::size_t i = 0; i < recording.entries.size(); ++i) {
    const TraceEntry& entry = recording.entries[i];
    if (entry.freed != kOutlivesRun)
      absl::StrAppend(&text, i, ",", entry.allocated, ",", entry.freed, ",", entry.size, "\n");
  }
  return text;
}

}  // namespace memplan::ort_arena
