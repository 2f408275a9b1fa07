#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include <absl/functional/function_ref.h>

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

  enum class Reach : std::uint8_t { kOwnTier, kAnyTier };

  // A block of exactly `size` bytes that `stream` may use now, or null.
  Block* take_clean(Bytes size) { return carve(clean_[tier_of(size)].find(size), size); }
  Block* take(Bytes size, StreamId stream, Reach reach);
  Block* take_from_new_segment(std::unique_ptr<Allocation> segment, Bytes size);

  void give_back_clean(Block* block) {
    block = merge_into(clean_[block->tier], block);
    if (block->is_whole_segment() && !std::exchange(block->is_listed_as_idle, true)) [[unlikely]]
      once_idle_.push_back(block);
  }
  void give_back(Block* block, StreamMark mark);

  // Makes clean whatever the fences allow, without waiting.
  void settle();
  Fences pending_fences() const;

  Segments remove_idle_segments(std::optional<Tier> only = std::nullopt);
  Segments remove_all_segments();

  Bytes held_bytes() const { return held_bytes_[kSmall] + held_bytes_[kLarge]; }
  Bytes held_bytes(Tier tier) const { return held_bytes_[tier]; }
  Bytes largest_free_block() const;
  void for_each_free_block(absl::FunctionRef<void(const Block&)> visit) const;

 private:
  using Indices = std::array<FreeIndex, kTierCount>;
  struct Lane {
    Indices indices;
    std::shared_ptr<Fence> fence;
  };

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
    rest->tier = block->tier;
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
  Block* merge_into(FreeIndex& index, Block* block) {
    const auto can_join = [&](const Block* other) {
      return other != nullptr && (other->index == &index || other->index == &clean_[other->tier]);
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
    return block;
  }

  Indices clean_;
  Block* spare_ = nullptr;
  std::array<Bytes, kTierCount> held_bytes_{};
  std::map<std::uint64_t, Lane> lanes_;
  std::vector<Block*> waiting_;
  // By first block; merging always keeps the left block, so that never changes.
  std::unordered_map<Block*, std::unique_ptr<Allocation>> segments_;
  std::vector<Block*> once_idle_;  // Those that may be idle, so that no search is needed.
  std::deque<Block> blocks_;
};

}  // namespace memplan::internal
