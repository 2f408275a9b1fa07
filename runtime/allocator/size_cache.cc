#include "runtime/allocator/size_cache.h"

#include <algorithm>

namespace memplan::internal {

Block* SizeCache::take(Bytes size, StreamId stream) {
  const auto row = rows_.find(size);
  if (row == rows_.end()) return nullptr;
  std::deque<Entry>& entries = row->second;
  const auto found = std::find_if(entries.rbegin(), entries.rend(), [&](Entry& entry) {
    const StreamMark& mark = entry.mark;
    return all_passed(entry.block->holds) &&
           (mark.fence == nullptr || (stream && mark.stream == stream) || mark.fence->has_passed());
  });
  if (found == entries.rend()) return nullptr;
  Block* block = found->block;
  entries.erase(std::next(found).base());
  if (entries.empty()) rows_.erase(row);
  --blocks_;
  return block;
}

void SizeCache::keep(Block* block, StreamMark mark, Heap& heap) {
  const auto row = rows_.try_emplace(block->size).first;
  row->second.push_back({block, std::move(mark), arrivals_++});
  ++blocks_;
  if (std::ssize(row->second) > limits_.blocks_per_size) evict_oldest(row, heap);
  if (blocks_ > limits_.blocks) {
    evict_oldest(std::ranges::min_element(
                     rows_, {}, [](const auto& other) { return other.second.front().arrival; }),
                 heap);
  }
}

void SizeCache::evict_oldest(Rows::iterator row, Heap& heap) {
  Entry& entry = row->second.front();
  // Its fence is older than its lane's, and must not replace it, so the block waits by itself.
  heap.give_back(entry.block, {std::nullopt, std::move(entry.mark.fence)});
  row->second.pop_front();
  if (row->second.empty()) rows_.erase(row);
  --blocks_;
}

void SizeCache::for_each_block(absl::FunctionRef<void(const Block&)> visit) const {
  for (const auto& [size, entries] : rows_) {
    for (const Entry& entry : entries) visit(*entry.block);
  }
}

void SizeCache::empty_into(Heap& heap) {
  while (!rows_.empty()) evict_oldest(rows_.begin(), heap);
}

}  // namespace memplan::internal
