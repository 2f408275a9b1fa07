#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/pack.h>

namespace memplan::internal {

inline constexpr std::int64_t kOutlivesRun = -1;

// One allocation of a run. Times count the run's allocations and frees.
struct TraceEntry {
  Bytes size = 0;
  std::int64_t allocated = 0;
  std::int64_t freed = kOutlivesRun;
  Bytes offset = 0;
};

struct Recording {
  std::vector<TraceEntry> entries;  // In order of allocation.
  Bytes arena_bytes = 0;
  Bytes peak_bytes = 0;
};

using Recordings = std::map<std::string, std::shared_ptr<const Recording>>;

// Sizes are padded to `alignment`. Entries that outlive the run get no offset.
absl::StatusOr<Recording> pack_trace(std::vector<TraceEntry> entries, Bytes alignment);

std::string format_recordings(const Recordings& recordings);
// Checks bounds and alignment. Overlaps need no check here, since every replay makes its own.
absl::StatusOr<Recordings> parse_recordings(const std::string& text, Bytes alignment);
std::string format_trace_csv(const Recording& recording);

}  // namespace memplan::internal
