#pragma once

#include <memory>
#include <mutex>

#include <memplan/device_tensor.h>
#include <memplan/pool_options.h>

#include "runtime/allocator/heap.h"
#include "runtime/allocator/pool_lock.h"
#include "runtime/allocator/size_cache.h"
#include "runtime/device/idle_memory.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::internal {

// The sub-allocator behind every dynamic pool: stream-ordered, thread-safe, and alive for as long
// as its owner or any of its blocks is.
class CachingAllocator final : public Cache, public std::enable_shared_from_this<CachingAllocator> {
 public:
  struct Policy {
    SizeCache::Limits size_cache;
    bool shares_segments = true;  // Otherwise each block is a device allocation of its own.
    bool keeps_idle_segments = true;
    double pressure_threshold = 1;  // While a budget is fuller than this, nothing idle is kept.
    bool wants_huge_pages = false;
    Bytes least_segment_bytes = 0;                               // For large blocks.
    std::shared_ptr<std::atomic<std::int64_t>> frees = nullptr;  // As in Allocation::Source.
  };

  // A problem with the options is reported by every allocate().
  static std::shared_ptr<CachingAllocator> create(const PoolOptions& options,
                                                  std::shared_ptr<Budget> budget,
                                                  const Policy& policy,
                                                  absl::Status problem = absl::OkStatus());

  CachingAllocator(Allocation::Source source, const Policy& policy, bool keeps_idle_memory,
                   absl::Status problem);
  ~CachingAllocator() override;

  // Null if `status` was set to an error.
  Block* allocate(Bytes bytes, Stream stream, absl::Status& status) {
    if (is_plain_ && bytes > 0 && bytes <= kMaxBytes) [[likely]] {
      const std::scoped_lock lock(lock_);
      if (Block* block = heap_.take_clean(padded(bytes))) return hand_out(block, bytes);
    }
    return allocate_slowly(bytes, stream, status);
  }

  absl::StatusOr<DeviceTensor> allocate_tensor(DatumType dtype, ShapeView shape, Stream stream,
                                               bool zeroed);
  absl::StatusOr<DeviceTensor> allocate_opaque(Bytes bytes, Stream stream);

  // Drops a reference to a block, whose last use was on `stream`; by default
  // the one it was allocated on. Leaves an empty or foreign reference alone, with an error.
  absl::Status give_back(StorageRef& storage, std::optional<Stream> stream) {
    if (storage.get() == nullptr || static_cast<Block*>(storage.get())->owner != this) [[unlikely]]
      return refuse(storage);
    if (stream && source_.backend->is_cuda())
      MEMPLAN_RETURN_IF_ERROR(move_to_stream(storage, *stream));
    storage = StorageRef();
    return absl::OkStatus();
  }

  Bytes release_idle(bool may_wait) override;
  Bytes cached_bytes() const override;
  bool give_back_unused() override;
  // Also gives the host the pages of free blocks in segments that are still in use.
  void trim();
  PoolStatistics statistics() const;
  std::int64_t cached_blocks() const;
  absl::StatusOr<Device> device() const;

 private:
  friend Block;

  Bytes padded(Bytes bytes) const { return (bytes + source_.alignment - 1) & -source_.alignment; }

  Block* hand_out(Block* block, Bytes bytes) {
    block->owner = this;
    block->requested = bytes;
    ++allocations_;
    requested_total_ += bytes;
    block_bytes_ += block->size;
    current_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, current_bytes_);
    if (recent_.is_new_peak(block_bytes_)) [[unlikely]]
      recent_.note_peak(block_bytes_, weak_from_this());
    return block;
  }

  void note_return(const Block* block) {
    ++deallocations_;
    block_bytes_ -= block->size;
    current_bytes_ -= block->requested;
  }

  static absl::Status refuse(const StorageRef& storage);
  absl::Status move_to_stream(StorageRef& storage, Stream stream);
  Block* allocate_slowly(Bytes bytes, Stream stream, absl::Status& status);
  absl::StatusOr<Block*> find_or_grow(Bytes bytes, StreamId stream);
  Block* find(Bytes bytes, StreamId stream, bool empties_cache, Heap::Reach reach);
  absl::StatusOr<Block*> grow(Bytes bytes, Bytes segment_bytes, Allocation::OnShortage on_shortage);
  Bytes next_segment_bytes(Bytes size, bool may_release);
  void wait_for_streams();
  void give_free_pages_back();  // Needs the lock.
  void recycle(Block* block);
  void recycle_slowly(Block* block);
  void close();

  const Allocation::Source source_;
  const Policy policy_;
  const absl::Status problem_;
  const bool is_plain_;  // No streams, cache or trimming to think of.

  mutable PoolLock lock_;
  std::int64_t allocations_ = 0;
  std::int64_t deallocations_ = 0;
  std::int64_t misses_ = 0;
  std::uint64_t requested_total_ = 0;
  Bytes current_bytes_ = 0;
  Bytes peak_bytes_ = 0;
  Bytes block_bytes_ = 0;
  bool is_closed_ = false;
  Heap heap_;
  SizeCache size_cache_;
  RecentUse recent_;
  std::shared_ptr<CachingAllocator> self_;  // Dropped once closed and without live blocks.
};

}  // namespace memplan::internal
