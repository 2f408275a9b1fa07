#include "runtime/execute/graph_cache.h"

#include <algorithm>

#include "runtime/ort/kernel_facts.h"

namespace memplan::session {
namespace {

constexpr std::size_t kMostGraphs = 16;
constexpr std::size_t kMostKeysSeenOnce = 64;

}  // namespace

GraphCache::Entry* GraphCache::find(const Key& key) {
  const auto known = std::ranges::find(entries_, key, &std::pair<Key, Entry>::first);
  if (known != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, known);
  } else if (seen_once_.remove(key) > 0) {
    entries_.emplace_front(key, Entry());
    if (entries_.size() > kMostGraphs) entries_.pop_back();
  } else {
    seen_once_.push_front(key);
    if (seen_once_.size() > kMostKeysSeenOnce) seen_once_.pop_back();
    return nullptr;
  }
  return &entries_.front().second;
}

absl::Status GraphCache::note_run(const Numbers& sizes, std::size_t sizes_remembered,
                                  const DeviceStream& stream) {
  if (sizes_remembered == kAllSizes) return absl::OkStatus();
  sizes_run_.remove(sizes);
  sizes_run_.push_front(sizes);
  if (sizes_run_.size() <= sizes_remembered) return absl::OkStatus();
  const Numbers forgotten = std::move(sizes_run_.back());
  sizes_run_.pop_back();
  seen_once_.remove_if([&](const Key& key) { return key.sizes == forgotten; });
  const auto dropped =
      entries_.remove_if([&](const auto& entry) { return entry.first.sizes == forgotten; });
  return dropped > 0 ? stream.synchronize() : absl::OkStatus();
}

}  // namespace memplan::session
