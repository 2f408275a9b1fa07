#pragma once

#include <optional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/datum_type.h>

namespace memplan::ort_arena {

inline constexpr std::int64_t kOutlivesRun = -1;

// One allocation of a run. Times count the run's allocations and frees.
struct TraceEntry {
  Bytes size = 0;
  std::int64_t allocated = 0;
  std::int64_t freed = kOutlivesRun;
  Bytes offset = 0;
};

using Trace = std::vector<TraceEntry>;  // In order of allocation.

struct Recording {
  Trace entries;
  Bytes arena_bytes = 0;
  Bytes peak_bytes = 0;
  // The entries that outlive the run have slots too. Such a run takes a block of the pool in place
  // of a lease, and its outputs keep that.
  bool holds_outputs = false;
};

// Sizes are padded to `alignment`. It holds the outputs if it may, they are large, and over half of
// all that is live at the peak.
absl::StatusOr<Recording> pack_trace(Trace entries, Bytes alignment, double effort,
                                     bool may_hold_outputs);

// Checks a file's entries for bounds and alignment. Overlaps need no check here, since every replay
// makes its own.
absl::StatusOr<Recording> check_trace(Trace entries, Bytes alignment, bool holds_outputs = false);

// Whether the run allocated and freed in the recorded order, whatever its sizes.
bool has_same_order(const Recording& recording, const Trace& seen);

inline constexpr std::int64_t kNoMatch = -1;

// Which sequence of a run takes the place of the recorded one. A longer one always does.
enum class Adoption : std::uint8_t { kLonger, kAsLong, kAny };

// A trace that serves a run which its recording did not; nothing if no change would help. `matches`
// has the recorded entry that each of the run's stood for. Slots only grow, unless a shorter
// sequence is adopted, whose matches mean nothing.
std::optional<Trace> revise(const Recording& recording, Trace seen,
                            absl::Span<const std::int64_t> matches, Adoption adoption);

std::string format_trace_csv(const Recording& recording);

}  // namespace memplan::ort_arena
