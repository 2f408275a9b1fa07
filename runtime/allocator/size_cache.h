#pragma once

#include <cstdint>
#include <deque>
#include <map>

#include "runtime/allocator/heap.h"

namespace memplan::internal {

// Freed blocks kept whole for the next request of the same size, in front of a heap. The oldest
// go to the heap when a limit is passed. Not thread-safe.
class SizeCache {
 public:
  struct Limits {
    std::int64_t blocks = 0;
    std::int64_t blocks_per_size = 0;
  };

  explicit SizeCache(Limits limits) : limits_(limits) {}

  bool is_enabled() const { return limits_.blocks > 0 && limits_.blocks_per_size > 0; }
  std::int64_t blocks() const { return blocks_; }

  Block* take(Bytes size, StreamId stream);
  void keep(Block* block, StreamMark mark, Heap& heap);
  void empty_into(Heap& heap);
  void for_each_block(absl::FunctionRef<void(const Block&)> visit) const;

 private:
  struct Entry {
    Block* block;
    StreamMark mark;
    std::uint64_t arrival;
  };
  using Rows = std::map<Bytes, std::deque<Entry>>;

  void evict_oldest(Rows::iterator row, Heap& heap);

  Limits limits_;
  Rows rows_;
  std::int64_t blocks_ = 0;
  std::uint64_t arrivals_ = 0;
};

}  // namespace memplan::internal
