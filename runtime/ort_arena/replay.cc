// Matches a run's allocations to the entries of a recording.
//
// Each allocation stands for the next entry. The recording is not trusted: a slot is handed out
// only if the request fits it and no live allocation overlaps it. Kernels take scratch at some
// sizes and not at others, so a run may have allocations that the recording lacks, or lack some.
// Each free shows where in the recording the run really is, and the replay goes on from there.
//
// Let the recording be: allocate a, allocate b, free a. A run that allocates and frees some scratch
// first takes a's entry for it. That free comes before b, which is too early for a, so the replay
// goes back to a.

#include "runtime/ort_arena/replay.h"

#include <algorithm>
#include <utility>

namespace memplan::ort_arena {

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
  if (entry == kNoMatch || is_meant_for_pool(entry)) return nullptr;
  const TraceEntry& slot = recording_->entries[entry];
  if (size > slot.size || !is_free(slot.offset, size)) return nullptr;
  live_[slot.offset] = slot.offset + size;
  return lease_.data_as<std::byte>() + slot.offset;
}

void Replay::give_back(void* pointer) {
  live_.erase(static_cast<std::byte*>(pointer) - lease_.data_as<std::byte>());
}

std::int64_t Replay::first_after_free_of(std::int64_t entry) const {
  const Trace& entries = recording_->entries;
  const auto later =
      std::ranges::upper_bound(entries, entries[entry].freed, {}, &TraceEntry::allocated);
  return next_from(later - entries.begin());
}

bool Replay::note_free(std::int64_t entry) {
  if (entry == kNoMatch) return false;
  const bool is_latest_allocation = next_from(entry + 1) == next_;
  const bool is_freed_early = outlives_run(entry) || first_after_free_of(entry) != next_;
  if (is_latest_allocation && is_freed_early) {
    // It was scratch that the recording lacks, and the entry is still to come.
    next_ = entry;
    return false;
  }
  if (!outlives_run(entry)) next_ = first_after_free_of(entry);
  return true;
}

}  // namespace memplan::ort_arena
