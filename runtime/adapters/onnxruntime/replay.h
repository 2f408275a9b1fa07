#pragma once

#include <map>
#include <memory>

#include "runtime/adapters/onnxruntime/recording.h"
#include "runtime/serving/arena_shelf.h"

namespace memplan::internal {

// One run's way through a recording. It trusts nothing of it: a range is handed out only if the
// request fits and no live allocation overlaps it. The loan lasts as long as this does.
class Replay {
 public:
  Replay(std::shared_ptr<const Recording> recording, ArenaShelf::Loan loan)
      : recording_(std::move(recording)), loan_(std::move(loan)) {}

  bool next_outlives_run() const {
    return next_ < recording_->entries.size() && recording_->entries[next_].freed == kOutlivesRun;
  }

  // Null if the next allocation belongs elsewhere.
  void* take(Bytes size) {
    const bool outlives_run = next_outlives_run();
    const TraceEntry* entry =
        next_ < recording_->entries.size() ? &recording_->entries[next_++] : nullptr;
    if (outlives_run) return nullptr;
    if (entry == nullptr || size > entry->size || !is_free(entry->offset, size)) {
      ++unexpected_;
      return nullptr;
    }
    live_[entry->offset] = entry->offset + size;
    return &loan_.block[entry->offset];
  }

  void give_back(void* pointer) {
    live_.erase(static_cast<std::byte*>(pointer) - loan_.block.data());
  }
  std::int64_t unexpected() const { return unexpected_; }

 private:
  bool is_free(Bytes offset, Bytes size) const {
    const auto above = live_.lower_bound(offset + size);
    return above == live_.begin() || std::prev(above)->second <= offset;
  }

  std::shared_ptr<const Recording> recording_;
  ArenaShelf::Loan loan_;
  std::size_t next_ = 0;
  std::int64_t unexpected_ = 0;
  std::map<Bytes, Bytes> live_;  // From start to end.
};

}  // namespace memplan::internal
