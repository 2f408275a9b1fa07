#include "runtime/allocator/heap.h"

namespace memplan::internal {

Block* Heap::take(Bytes size, StreamId stream) {
  const auto lane = stream ? lanes_.find(*stream) : lanes_.end();
  Block* block = lane == lanes_.end() ? nullptr : lane->second.index.find_thoroughly(size);
  return carve(block != nullptr ? block : clean_.find_thoroughly(size), size);
}

Block* Heap::take_from_new_segment(std::unique_ptr<Allocation> segment, Bytes size) {
  Block* block = new_block();
  block->data = segment->data();
  block->size = segment->bytes();
  block->left = block->right = nullptr;
  held_bytes_ += segment->charged_bytes();
  segments_.push_back({std::move(segment), block});
  clean_.insert(block);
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
    merge_into(lane.index, block);
  }
}

void Heap::settle() {
  for (auto lane = lanes_.begin(); lane != lanes_.end();) {
    FreeIndex& index = lane->second.index;
    if (!index.empty() && !lane->second.fence->has_passed()) {
      ++lane;
      continue;
    }
    while (Block* block = index.any()) {
      index.remove(block);
      give_back_clean(block);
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

Bytes Heap::idle_segment_bytes() const {
  Bytes bytes = 0;
  for (const Segment& segment : segments_) bytes += is_idle(segment) ? segment.memory->bytes() : 0;
  return bytes;
}

Heap::Segments Heap::remove_idle_segments() {
  Segments removed;
  removed.reserve(segments_.size());
  for (Segment& segment : segments_) {
    if (!is_idle(segment)) continue;
    clean_.remove(segment.first);
    segment.first->next = std::exchange(spare_, segment.first);
    held_bytes_ -= segment.memory->charged_bytes();
    removed.push_back(std::move(segment.memory));
  }
  std::erase_if(segments_, [](const Segment& segment) { return segment.memory == nullptr; });
  return removed;
}

Heap::Segments Heap::remove_all_segments() {
  Segments removed;
  for (Segment& segment : std::exchange(segments_, {}))
    removed.push_back(std::move(segment.memory));
  return removed;
}

Bytes Heap::largest_free_block() const {
  Bytes largest = clean_.largest();
  for (const auto& [stream, lane] : lanes_) largest = std::max(largest, lane.index.largest());
  return largest;
}

}  // namespace memplan::internal
