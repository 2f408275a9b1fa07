#pragma once

#include <cstddef>
#include <vector>

#include <absl/status/status.h>
#include <absl/types/span.h>

#include "runtime/allocator/caching_allocator.h"

namespace memplan::session {

using ByteRange = absl::Span<std::byte>;

// What ONNX Runtime allocates with. On a thread with a KernelMemory, that decides where the bytes
// come from; otherwise the heap does. Throws std::bad_alloc.
void* allocate_for_kernel(std::size_t bytes);
void free_for_kernel(void* pointer) noexcept;

// Serves the kernels that this thread makes or calls.
class KernelMemory {
 public:
  KernelMemory(ByteRange arena, internal::CachingAllocator& pool) : arena_(arena), pool_(pool) {}
  KernelMemory(const KernelMemory&) = delete;
  KernelMemory& operator=(const KernelMemory&) = delete;
  ~KernelMemory();

  // The arena's bytes outside these are dead. Ranges may overlap or repeat.
  void add_live(ByteRange range) { live_.push_back(range); }
  void remove_live(ByteRange range);

  // Dead bytes are lent only to a kernel that has no output to allocate, since scratch cannot be
  // told from one.
  void begin_call(bool may_lend);
  // False if the kernel still holds dead bytes.
  bool end_call();

  const absl::Status& failure() const { return failure_; }  // Of the last allocation that failed.
  std::int64_t allocations_in_arena() const { return in_arena_; }
  std::int64_t allocations_in_pool() const { return in_pool_; }

 private:
  friend void* allocate_for_kernel(std::size_t bytes);
  friend void free_for_kernel(void* pointer) noexcept;

  void* lend(Bytes bytes);
  bool take_back(const void* pointer);
  DeviceTensor take_from_pool(Bytes bytes);

  ByteRange arena_;
  internal::CachingAllocator& pool_;
  bool may_lend_ = false;
  std::vector<ByteRange> live_;
  std::vector<ByteRange> lent_;
  std::vector<ByteRange> taken_;  // Kept between calls, to spare an allocation.
  absl::Status failure_;
  std::int64_t in_arena_ = 0;
  std::int64_t in_pool_ = 0;
};

}  // namespace memplan::session
