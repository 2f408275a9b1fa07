#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "runtime/adapters/onnxruntime/recording.h"

namespace memplan::internal {

// What is known of each key, for a bounded number of keys. Not thread-safe.
class RecordingStore {
 public:
  struct Entry {
    std::shared_ptr<const Recording> recording;
    bool is_warm = false;
    int surprising_runs = 0;  // In a row.
    int times_recorded = 0;
    std::uint64_t last_use = 0;
  };

  explicit RecordingStore(int capacity) : capacity_(capacity) {}

  Entry& use(const std::string& key) {
    if (!entries_.contains(key)) evict_down_to(capacity_ - 1, /*recorded=*/false);
    Entry& entry = entries_[key];
    entry.last_use = ++clock_;
    return entry;
  }

  void put(const std::string& key, std::shared_ptr<const Recording> recording) {
    Entry& entry = use(key);
    entry = {std::move(recording), true, 0, entry.times_recorded + 1, entry.last_use};
    evict_down_to(capacity_, /*recorded=*/true);
  }

  Recordings recordings() const {
    Recordings all;
    for (const auto& [key, entry] : entries_) {
      if (entry.recording) all[key] = entry.recording;
    }
    return all;
  }

 private:
  // The two kinds are bounded apart, so that shapes seen once do not push out recordings.
  void evict_down_to(int limit, bool recorded) {
    const auto is_other_kind = [&](const auto& item) {
      return (item.second.recording != nullptr) != recorded;
    };
    while (std::ssize(entries_) - std::ranges::count_if(entries_, is_other_kind) > limit) {
      entries_.erase(std::ranges::min_element(entries_, {}, [&](const auto& item) {
        return std::pair(is_other_kind(item), item.second.last_use);
      }));
    }
  }

  int capacity_;
  std::uint64_t clock_ = 0;
  std::map<std::string, Entry> entries_;
};

}  // namespace memplan::internal
