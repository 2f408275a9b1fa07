#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "runtime/ort_arena/recording.h"

namespace memplan::ort_arena {

// The recording of one key, or of one model at one size, and how well it has served.
struct TrackedRecording {
  std::shared_ptr<const Recording> recording;
  bool is_warm = false;
  int surprising_runs = 0;  // In a row, that no growth explains.
  int times_reordered = 0;
  bool is_borrowed = false;  // The recording is of runs that were made in another way.

  // The trace to pack in place of the recording, after a run that it did not serve in full.
  std::optional<Trace> revise_after_surprise(Trace seen, absl::Span<const std::int64_t> matches);
};

// For a bounded number of keys. Not thread-safe.
class RecordingStore {
 public:
  explicit RecordingStore(int capacity) : capacity_(capacity) {}

  std::shared_ptr<TrackedRecording> use(const std::string& key) {
    Entry& entry = entries_[key];
    entry.last_use = ++clock_;
    std::shared_ptr<TrackedRecording> tracked = entry.tracked;
    trim();
    return tracked;
  }

  // The two kinds are bounded apart, so that keys seen once do not push out recordings.
  void trim() {
    evict(/*recorded=*/false);
    evict(/*recorded=*/true);
  }

  std::map<std::string, std::shared_ptr<const Recording>> recordings() const {
    std::map<std::string, std::shared_ptr<const Recording>> all;
    for (const auto& [key, entry] : entries_) {
      if (entry.tracked->recording) all[key] = entry.tracked->recording;
    }
    return all;
  }

 private:
  struct Entry {
    std::shared_ptr<TrackedRecording> tracked = std::make_shared<TrackedRecording>();
    std::uint64_t last_use = 0;
  };

  void evict(bool recorded) {
    const auto is_other_kind = [&](const auto& item) {
      return (item.second.tracked->recording != nullptr) != recorded;
    };
    while (std::ssize(entries_) - std::ranges::count_if(entries_, is_other_kind) > capacity_) {
      entries_.erase(std::ranges::min_element(entries_, {}, [&](const auto& item) {
        return std::pair(is_other_kind(item), item.second.last_use);
      }));
    }
  }

  int capacity_;
  std::uint64_t clock_ = 0;
  std::map<std::string, Entry> entries_;
};

}  // namespace memplan::ort_arena
