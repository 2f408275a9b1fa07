#include "planner/advice/fit.h"

#include <algorithm>

#include "schema/base/errors.h"

namespace memplan {
namespace {

constexpr std::int64_t kMostInvalidInARow = 1024;

using ArenaAt = std::function<absl::StatusOr<Bytes>(std::int64_t)>;

// The first top from `first` up to under `end` at which the model is valid.
absl::StatusOr<std::optional<Trial>> first_valid(std::int64_t first, std::int64_t end,
                                                 const ArenaAt& arena_at) {
  for (std::int64_t top = first; top < std::min(end, first + kMostInvalidInARow); ++top) {
    const absl::StatusOr<Bytes> bytes = arena_at(top);
    if (bytes.ok()) return Trial{top, *bytes};
    if (!absl::IsOutOfRange(bytes.status())) return bytes.status();
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<std::optional<Trial>> largest_fitting_top(std::int64_t lowest, Trial too_large,
                                                         Bytes budget, const ArenaAt& arena_at) {
  MEMPLAN_ASSIGN_OR_RETURN(std::optional<Trial> fitting,
                           first_valid(lowest, too_large.top, arena_at));
  if (!fitting || fitting->arena_bytes > budget) return std::nullopt;
  // Arenas are nearly linear in most dims, so a straight line is a good guess. Where it twice fails
  // to halve what is left, the middle is taken next.
  int poor_guesses = 0;
  while (too_large.top - fitting->top > 1) {
    const std::int64_t width = too_large.top - fitting->top;
    const bool interpolates = poor_guesses < 2;
    const double share = interpolates
                             ? static_cast<double>(budget - fitting->arena_bytes) /
                                   static_cast<double>(too_large.arena_bytes - fitting->arena_bytes)
                             : 0.5;
    const std::int64_t guess =
        fitting->top +
        std::clamp<std::int64_t>(static_cast<std::int64_t>(share * static_cast<double>(width)), 1,
                                 width - 1);
    MEMPLAN_ASSIGN_OR_RETURN(const std::optional<Trial> trial,
                             first_valid(guess, too_large.top, arena_at));
    if (trial && trial->arena_bytes <= budget) {
      fitting = trial;
    } else {
      too_large = {guess, trial ? trial->arena_bytes : too_large.arena_bytes};
    }
    poor_guesses = too_large.top - fitting->top > width / 2 && interpolates ? poor_guesses + 1 : 0;
  }
  return fitting;
}

}  // namespace memplan
