#include "runtime/ort_arena/recording_store.h"

namespace memplan::ort_arena {

std::optional<Trace> TrackedRecording::revise_after_surprise(
    Trace seen, absl::Span<const std::int64_t> matches) {
  constexpr int kSurprisesBeforeReordering = 3;
  constexpr int kMostReorderings = 8;
  ++surprising_runs;
  // Each session of a branching CNN can have an order of its own, so the first change is not
  // doubted.
  const int surprises_needed = times_reordered == 0 ? 1 : kSurprisesBeforeReordering;
  const bool reorders = surprising_runs >= surprises_needed && times_reordered < kMostReorderings &&
                        !has_same_order(*recording, seen);
  // Small requests also have fewer allocations, so one surprise does not show a shorter sequence.
  const bool has_another_sequence = is_borrowed || surprising_runs >= kSurprisesBeforeReordering;
  const Adoption adoption = !reorders              ? Adoption::kLonger
                            : has_another_sequence ? Adoption::kAny
                                                   : Adoption::kAsLong;
  std::optional<Trace> revised = revise(*recording, std::move(seen), matches, adoption);
  if (!revised) return revised;
  surprising_runs = 0;
  is_borrowed &= !reorders;
  times_reordered += reorders ? 1 : 0;
  return revised;
}

}  // namespace memplan::ort_arena
