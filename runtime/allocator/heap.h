#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "runtime/allocator/free_index.h"
#include "runtime/device/allocation.h"

namespace memplan::internal {

// Segments, cut into blocks that split and merge. Not thread-safe.
//
// A free block is either clean, with no work queued on it, or in the lane of the stream that
// freed it. That stream may take it at once; for the others, a lane turns clean when its latest
// fence has passed. A block held by other fences waits outside both.
class Heap {
 public:
  using Segments = std::vector<std::unique_ptr<Allocation>>;

  // A block of exactly `size` bytes that `stream` may use now, or null.
  Block* take_clean(Bytes size) { return carve(clean_.find(size), size); }
  Block* take(Bytes size, StreamId stream);
  Block* take_from_new_segment(std::unique_ptr<Allocation> segment, Bytes size);

  void give_back_clean(Block* block) { merge_into(clean_, block); }
  void give_back(Block* block, StreamMark mark);

  // Makes clean whatever the fences allow, without waiting.
  void settle();
  Fences pending_fences() const;

  Bytes idle_segment_bytes() const;
  Segments remove_idle_segments();
  Segments remove_all_segments();

  Bytes held_bytes() const { return held_bytes_; }
  Bytes largest_free_block() const;

 private:
  struct Lane {
    FreeIndex index;
    std::shared_ptr<Fence> fence;
  };
  struct Segment {
    std::unique_ptr<Allocation> memory;
    Block* first;  // Merging always keeps the left block, so this never changes.
  };

  bool is_idle(const Segment& segment) const {
    return segment.first->index == &clean_ && segment.first->is_whole_segment();
  }

  Block* new_block() {
    if (spare_ == nullptr) [[unlikely]]
      return &blocks_.emplace_back();
    return std::exchange(spare_, spare_->next);
  }

  Block* carve(Block* block, Bytes size) {
    if (block == nullptr) return nullptr;
    FreeIndex& index = *block->index;
    Block* rest = block->size > size ? new_block() : nullptr;
    index.remove(block);
    if (rest == nullptr) return block;
    rest->data = block->data + size;
    rest->size = std::exchange(block->size, size) - size;
    rest->left = block;
    rest->right = std::exchange(block->right, rest);
    if (rest->right != nullptr) rest->right->left = rest;
    index.insert(rest);
    return block;
  }

  void absorb_right(Block* block) {
    Block* right = block->right;
    block->size += right->size;
    block->right = right->right;
    if (block->right != nullptr) block->right->left = block;
    right->next = std::exchange(spare_, right);
  }

  // Clean neighbours join a lane, so that one busy stream sees an unbroken heap.
  void merge_into(FreeIndex& index, Block* block) {
    const auto can_join = [&](const Block* other) {
      return other != nullptr && (other->index == &index || other->index == &clean_);
    };
    while (can_join(block->right)) {
      block->right->index->remove(block->right);
      absorb_right(block);
    }
    while (can_join(block->left)) {
      block = block->left;
      block->index->remove(block);
      absorb_right(block);
    }
    index.insert(block);
  }

  FreeIndex clean_;
  Block* spare_ = nullptr;
  Bytes held_bytes_ = 0;
  std::map<std::uint64_t, Lane> lanes_;
  std::vector<Block*> waiting_;
  std::vector<Segment> segments_;
  std::deque<Block> blocks_;
};

}  // namespace memplan::internal
