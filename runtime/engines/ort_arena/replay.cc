#include "runtime/engines/ort_arena/replay.h"

#include <algorithm>
#include <utility>

namespace memplan::internal {

std::int64_t Replay::advance() {
  const std::int64_t count = std::ssize(recording_->entries);
  // Before it captures a CUDA graph, ONNX Runtime goes through the model several times in one run.
  // It allocates the outputs only the first time.
  if (next_ == count && live_.empty()) {
    is_repeating_ = true;
    next_ = next_from(0);
  }
  if (next_ == count) return kNoMatch;
  return std::exchange(next_, next_from(next_ + 1));
}

std::int64_t Replay::next_from(std::int64_t entry) const {
  while (is_repeating_ && entry < std::ssize(recording_->entries) && outlives_run(entry)) ++entry;
  return entry;
}

bool Replay::outlives_run(std::int64_t entry) const {
  return entry != kNoMatch && recording_->entries[entry].freed == kOutlivesRun;
}

bool Replay::is_free(Bytes offset, Bytes size) const {
  const auto above = live_.lower_bound(offset + size);
  return above == live_.begin() || std::prev(above)->second <= offset;
}

void* Replay::take(std::int64_t entry, Bytes size) {
  if (entry == kNoMatch || (outlives_run(entry) && !recording_->holds_outputs)) return nullptr;
  const TraceEntry& slot = recording_->entries[entry];
  if (size > slot.size || !is_free(slot.offset, size)) return nullptr;
  live_[slot.offset] = slot.offset + size;
  return &loan_.block[slot.offset];
}

void Replay::give_back(void* pointer) {
  live_.erase(static_cast<std::byte*>(pointer) - loan_.block.data());
}

bool Replay::note_free(std::int64_t entry) {
  if (entry == kNoMatch) return false;
  const Trace& entries = recording_->entries;
  const std::int64_t following =
      outlives_run(entry) ? std::ssize(entries) + 1
                          : next_from(std::ranges::upper_bound(entries, entries[entry].freed, {},
                                                               &TraceEntry::allocated) -
                                      entries.begin());
  const bool was_extra_scratch = next_from(entry + 1) == next_ && following != next_;
  if (was_extra_scratch) {
    next_ = entry;
  } else if (!outlives_run(entry)) {
    next_ = following;
  }
  return !was_extra_scratch;
}

}  // namespace memplan::internal
