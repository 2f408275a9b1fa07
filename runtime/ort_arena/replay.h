#pragma once

#include <map>
#include <memory>

#include <memplan/device_tensor.h>

#include "runtime/ort_arena/recording.h"

namespace memplan::ort_arena {

// One run's way through a recording. The lease lasts as long as this does.
class Replay {
 public:
  Replay(std::shared_ptr<const Recording> recording, DeviceTensor lease)
      : recording_(std::move(recording)), lease_(std::move(lease)) {}

  // The entry that the next allocation stands for, or kNoMatch.
  std::int64_t advance();
  bool outlives_run(std::int64_t entry) const;
  bool is_meant_for_pool(std::int64_t entry) const {
    return outlives_run(entry) && !recording_->holds_outputs;
  }
  // Null if the allocation belongs elsewhere.
  void* take(std::int64_t entry, Bytes size);
  void give_back(void* pointer);
  // False if the allocation turns out not to have been that entry.
  bool note_free(std::int64_t entry);

  bool pins_its_lease() const { return !live_.empty() && !recording_->holds_outputs; }
  const Recording& recording() const { return *recording_; }
  const DeviceTensor& lease() const { return lease_; }

 private:
  std::int64_t next_from(std::int64_t entry) const;
  std::int64_t first_after_free_of(std::int64_t entry) const;
  bool is_free(Bytes offset, Bytes size) const;

  std::shared_ptr<const Recording> recording_;
  DeviceTensor lease_;
  std::int64_t next_ = 0;
  bool is_repeating_ = false;
  std::map<Bytes, Bytes> live_;  // From start to end.
};

}  // namespace memplan::ort_arena
