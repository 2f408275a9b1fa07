#pragma once

#include <map>
#include <memory>

#include "runtime/arena/arena_shelf.h"
#include "runtime/engines/ort_arena/recording.h"

namespace memplan::internal {

// One run's way through a recording. It trusts nothing of it: a range is handed out only if the
// request fits and no live allocation overlaps it. The loan lasts as long as this does.
//
// Kernels take scratch at some sizes and not at others, so a run may have allocations that the
// recording lacks, or lack some. Each free shows where in the recording the run is, and the replay
// goes on from there.
class Replay {
 public:
  Replay(std::shared_ptr<const Recording> recording, ArenaShelf::Loan loan)
      : recording_(std::move(recording)), loan_(std::move(loan)) {}

  // The entry that the next allocation stands for, or kNoMatch.
  std::int64_t advance();
  bool outlives_run(std::int64_t entry) const;
  // Null if the allocation belongs elsewhere.
  void* take(std::int64_t entry, Bytes size);
  void give_back(void* pointer);
  // False if the allocation turns out not to have been that entry.
  bool note_free(std::int64_t entry);

  bool pins_its_lease() const { return !live_.empty() && !recording_->holds_outputs; }
  const Recording& recording() const { return *recording_; }
  const StorageRef& storage() const { return loan_.storage; }

 private:
  std::int64_t next_from(std::int64_t entry) const;
  bool is_free(Bytes offset, Bytes size) const;

  std::shared_ptr<const Recording> recording_;
  ArenaShelf::Loan loan_;
  std::int64_t next_ = 0;
  bool is_repeating_ = false;
  std::map<Bytes, Bytes> live_;  // From start to end.
};

}  // namespace memplan::internal
