#include "runtime/engines/session/graph_cache.h"

#include <algorithm>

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

}  // namespace memplan::session
