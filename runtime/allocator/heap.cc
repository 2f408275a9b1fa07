#include "runtime/allocator/heap.h"

namespace memplan::internal {

Block* Heap::take(Bytes size, StreamId stream, Reach reach) {
  const auto lane = stream ? lanes_.find(*stream) : lanes_.end();
  for (const Tier tier : {kSmall, kLarge}) {
    if (tier != tier_of(size) && reach == Reach::kOwnTier) continue;
    Block* block =
        lane == lanes_.end() ? nullptr : lane->second.indices[tier].find_thoroughly(size);
    if (block == nullptr) block = clean_[tier].find_thoroughly(size);
    if (block != nullptr) return carve(block, size);
  }
  return nullptr;
}

Block* Heap::take_from_new_segment(std::unique_ptr<Allocation> segment, Bytes size) {
  Block* block = new_block();
  block->data = segment->data();
  block->size = segment->bytes();
  block->left = block->right = nullptr;
  block->tier = tier_of(size);
  // So that giving a block back never allocates.
  if (once_idle_.capacity() <= segments_.size()) once_idle_.reserve(2 * segments_.size() + 1);
  const Bytes charged = segment->charged_bytes();
  segments_.emplace(block, std::move(segment));
  held_bytes_[block->tier] += charged;
  clean_[block->tier].insert(block);
  return carve(block, size);
}

void Heap::give_back(Block* block, StreamMark mark) {
  if (!all_passed(block->holds) || (mark.fence != nullptr && !mark.stream)) {
    add_fence(block->holds, std::move(mark.fence));
    waiting_.push_back(block);
  } else if (mark.fence == nullptr) {
    give_back_clean(block);
  } else {
    Lane& lane = lanes_[*mark.stream];
    lane.fence = std::move(mark.fence);
    merge_into(lane.indices[block->tier], block);
  }
}

void Heap::settle() {
  for (auto lane = lanes_.begin(); lane != lanes_.end();) {
    Indices& indices = lane->second.indices;
    if (!std::ranges::all_of(indices, &FreeIndex::empty) && !lane->second.fence->has_passed()) {
      ++lane;
      continue;
    }
    for (FreeIndex& index : indices) {
      while (Block* block = index.any()) {
        index.remove(block);
        give_back_clean(block);
      }
    }
    lane = lanes_.erase(lane);
  }
  std::erase_if(waiting_, [&](Block* block) {
    if (!all_passed(block->holds)) return false;
    give_back_clean(block);
    return true;
  });
}

Fences Heap::pending_fences() const {
  Fences fences;
  for (const auto& [stream, lane] : lanes_) fences.push_back(lane.fence);
  for (const Block* block : waiting_)
    fences.insert(fences.end(), block->holds.begin(), block->holds.end());
  return fences;
}

Heap::Segments Heap::remove_idle_segments(std::optional<Tier> only) {
  Segments removed;
  removed.reserve(once_idle_.size());
  std::erase_if(once_idle_, [&](Block* first) {
    if (only && first->tier != *only) return false;
    first->is_listed_as_idle = false;
    FreeIndex& clean = clean_[first->tier];
    if (first->index != &clean || !first->is_whole_segment()) return true;
    clean.remove(first);
    first->next = std::exchange(spare_, first);
    removed.push_back(std::move(segments_.extract(first).mapped()));
    held_bytes_[first->tier] -= removed.back()->charged_bytes();
    return true;
  });
  return removed;
}

Heap::Segments Heap::remove_all_segments() {
  Segments removed;
  for (auto& [first, memory] : std::exchange(segments_, {})) removed.push_back(std::move(memory));
  return removed;
}

void Heap::for_each_free_block(absl::FunctionRef<void(const Block&)> visit) const {
  for (const auto& [first, memory] : segments_) {
    for (const Block* block = first; block != nullptr; block = block->right) {
      if (block->index != nullptr) visit(*block);
    }
  }
}

Bytes Heap::largest_free_block() const {
  Bytes largest = 0;
  for (const Tier tier : {kSmall, kLarge}) {
    largest = std::max(largest, clean_[tier].largest());
    for (const auto& [stream, lane] : lanes_)
      largest = std::max(largest, lane.indices[tier].largest());
  }
  return largest;
}

}  // namespace memplan::internal
