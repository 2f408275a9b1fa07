#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include <absl/status/statusor.h>

#include <memplan/datum_type.h>

namespace memplan {

struct Trial {
  std::int64_t top = 0;
  Bytes arena_bytes = 0;
};

// The largest top of a dim, from `lowest` up to under `too_large`, whose arena is within `budget`
// while that of the next valid top is not. `arena_at` fails with OutOfRange where the model is
// invalid.
absl::StatusOr<std::optional<Trial>> largest_fitting_top(
    std::int64_t lowest, Trial too_large, Bytes budget,
    const std::function<absl::StatusOr<Bytes>(std::int64_t top)>& arena_at);

}  // namespace memplan
