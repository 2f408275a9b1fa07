#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <memplan/datum_type.h>

namespace memplan {

// `size` bytes that are live on the half-open interval [lower, upper).
struct Buffer {
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  Bytes size = 0;
  Bytes alignment = 1;          // Of the offset.
  std::optional<Bytes> offset;  // Set if the buffer may not move.
};

struct PackOptions {
  // Stop at the first packing that fits, or once none can.
  std::optional<Bytes> capacity;
  // Scales the work done while the bound is not met; 1 is a few seconds. Work is counted, not
  // timed, so the result is the same on any machine and with any number of threads.
  double effort = 1;
  std::optional<double> time_limit_seconds;  // A wall-clock budget instead of `effort`.
  int threads = 1;
  const std::atomic<bool>* cancel = nullptr;  // When set, the best packing so far is returned.
  std::function<void(Bytes height, Bytes lower_bound)> on_progress;
};

struct Packing {
  std::vector<Bytes> offsets;
  Bytes height = 0;
  // No packing is lower: the most bytes live at once, or more where search proved it.
  Bytes lower_bound = 0;
  bool optimal = false;
};

// Gives each buffer an offset so that no two live at once overlap. Always returns a valid
// packing, even one over `capacity`; that is proved impossible if `lower_bound` is over it too.
absl::StatusOr<Packing> pack(absl::Span<const Buffer> buffers, const PackOptions& options = {});

}  // namespace memplan
