#include "runtime/adapters/onnxruntime/recording.h"

#include <algorithm>
#include <sstream>

#include <absl/strings/escaping.h>

#include "schema/arithmetic.h"
#include "schema/base/errors.h"

namespace memplan::internal {
namespace {

constexpr const char* kHeader = "memplan-ort-recordings 1";
constexpr double kPackEffort = 0.03;  // A request waits for this.

// Not the packing's bound, which search may raise.
Bytes live_peak(const std::vector<Buffer>& buffers) {
  std::map<std::int64_t, Bytes> changes;
  for (const Buffer& buffer : buffers) {
    changes[buffer.lower] += buffer.size;
    changes[buffer.upper] -= buffer.size;
  }
  Bytes live = 0;
  Bytes peak = 0;
  for (const auto& [time, change] : changes) {
    live += change;
    peak = std::max(peak, live);
  }
  return peak;
}

}  // namespace

absl::StatusOr<Recording> pack_trace(std::vector<TraceEntry> entries, Bytes alignment) {
  std::vector<Buffer> buffers;
  for (TraceEntry& entry : entries) {
    entry.size = round_up(entry.size, alignment);
    buffers.push_back({entry.allocated, std::max(entry.allocated, entry.freed), entry.size});
  }
  MEMPLAN_ASSIGN_OR_RETURN(const Packing packed, pack(buffers, {.effort = kPackEffort}));
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i].offset = packed.offsets[i];
  return Recording{std::move(entries), packed.height, live_peak(buffers)};
}

std::string format_recordings(const Recordings& recordings) {
  std::string text = absl::StrCat(kHeader, "\n", recordings.size(), "\n");
  for (const auto& [key, recording] : recordings) {
    absl::StrAppend(&text, "key ", absl::CEscape(key), "\n", recording->entries.size(), " ",
                    recording->arena_bytes, " ", recording->peak_bytes, "\n");
    for (const TraceEntry& entry : recording->entries)
      absl::StrAppend(&text, entry.size, " ", entry.allocated, " ", entry.freed, " ", entry.offset,
                      "\n");
  }
  return text + "end\n";
}

absl::StatusOr<Recordings> parse_recordings(const std::string& text, Bytes alignment) {
  std::istringstream in(text);
  std::string line;
  if (!std::getline(in, line) || line != kHeader)
    return invalid("not a file of recordings, or one from a newer memplan");
  const auto damaged = [] {
    return absl::DataLossError("the recordings are truncated or damaged");
  };
  Recordings recordings;
  std::int64_t keys = 0;
  for (in >> keys; keys > 0; --keys) {
    std::string key;
    Recording recording;
    std::int64_t count = 0;
    if (!std::getline(in >> std::ws, line) || !line.starts_with("key ") ||
        !absl::CUnescape(line.substr(4), &key))
      return damaged();
    if (!(in >> count >> recording.arena_bytes >> recording.peak_bytes) ||
        recording.arena_bytes < 0 || recording.arena_bytes > kMaxBytes)
      return damaged();
    for (; count > 0; --count) {
      TraceEntry& entry = recording.entries.emplace_back();
      if (!(in >> entry.size >> entry.allocated >> entry.freed >> entry.offset) || entry.size < 0 ||
          entry.offset < 0)
        return damaged();
      if (entry.freed != kOutlivesRun && entry.offset > recording.arena_bytes - entry.size)
        return damaged();
      if (entry.offset % alignment != 0)
        return invalid("the recordings were made for a device with a smaller alignment than ",
                       alignment);
    }
    recordings[key] = std::make_shared<Recording>(std::move(recording));
  }
  if (!(in >> line) || line != "end") return damaged();
  return recordings;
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
