#include "runtime/adapters/onnxruntime/recording.h"

#include <algorithm>
#include <map>

#include <memplan/pack.h>

#include "schema/arithmetic.h"
#include "schema/base/errors.h"

namespace memplan::internal {
namespace {

Recording measure(Trace entries) {
  Recording recording;
  std::map<std::int64_t, Bytes> changes;
  for (const TraceEntry& entry : entries) {
    if (entry.freed == kOutlivesRun) continue;
    changes[entry.allocated] += entry.size;
    changes[entry.freed] -= entry.size;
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

absl::StatusOr<Recording> pack_trace(Trace entries, Bytes alignment, double effort) {
  std::vector<Buffer> buffers;
  for (TraceEntry& entry : entries) {
    entry.size = round_up(entry.size, alignment);
    buffers.push_back({entry.allocated, std::max(entry.allocated, entry.freed), entry.size});
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Packing packed, pack(buffers, {.effort = effort}));
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i].offset = packed.offsets[i];
  return measure(std::move(entries));
}

absl::StatusOr<Recording> check_trace(Trace entries, Bytes alignment) {
  const auto damaged = [] {
    return absl::DataLossError("the recordings are damaged: a size, offset or time is impossible");
  };
  Bytes total = 0;
  std::int64_t time = -1;
  for (const TraceEntry& entry : entries) {
    if (entry.size < 0 || entry.size > kMaxBytes - total || entry.offset < 0 ||
        entry.offset > kMaxBytes || entry.allocated <= time ||
        (entry.freed != kOutlivesRun && entry.freed <= entry.allocated))
      return damaged();
    if (entry.offset % alignment != 0)
      return invalid("the recordings were made for a device with a smaller alignment than ",
                     alignment);
    total += entry.size;
    time = entry.allocated;
  }
  Recording recording = measure(std::move(entries));
  if (recording.arena_bytes > total) return damaged();
  return recording;
}

std::optional<Trace> revise(const Recording& recording, Trace seen,
                            absl::Span<const std::int64_t> matches, bool prefers_new_order) {
  const bool takes_seen = seen.size() > recording.entries.size() ||
                          (seen.size() == recording.entries.size() && prefers_new_order);
  Trace grown = recording.entries;
  bool has_changed = takes_seen;
  for (std::size_t i = 0; i < seen.size(); ++i) {
    if (matches[i] == kNoMatch) continue;
    TraceEntry& known = grown[matches[i]];
    const bool was_in_arena = known.freed != kOutlivesRun;
    has_changed |= was_in_arena && (seen[i].size > known.size || seen[i].freed == kOutlivesRun);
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

}  // namespace memplan::internal
