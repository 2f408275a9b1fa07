#pragma once

#include <functional>
#include <vector>

#include <memplan/arena_set.h>

#include "runtime/ort/kernel_allocator.h"

namespace memplan::session {

using ByteRange = absl::Span<std::byte>;

// Serves the kernels of one run: from bytes of its arena that are dead at the moment, or else from
// the set's pool. On CUDA all of the run's work is on one stream, so bytes that a kernel has given
// back can go to the next at once.
class ScratchMemory final : public KernelMemory {
 public:
  // `add_live` lists the ranges that are in use now. They may overlap, or lie outside the arena.
  ScratchMemory(const ArenaSet& arenas, Stream stream, ByteRange arena,
                std::function<void(std::vector<ByteRange>&)> add_live);

  // Scratch cannot be told from an output, so only kernels whose outputs are bound may be lent to.
  void begin_step(bool may_lend);
  struct Usage {
    Bytes peak_bytes = 0;  // Of the blocks that it had at once.
    bool keeps_pooled = false;
    bool keeps_lent = false;
  };
  Usage usage_of_step() const { return {peak_bytes_, !pooled_.empty(), !lent_.empty()}; }

  std::int64_t allocations_in_arena() const { return in_arena_; }
  std::int64_t allocations_in_pool() const { return in_pool_; }

 private:
  absl::StatusOr<DeviceTensor> allocate(Bytes bytes, bool is_lasting) override;
  void* lend(Bytes bytes) override;
  bool take_back(const void* block) override;
  void note_peak();

  const ArenaSet& arenas_;
  Stream stream_;
  ByteRange arena_;
  std::function<void(std::vector<ByteRange>&)> add_live_;
  bool may_lend_ = false;
  Bytes peak_bytes_ = 0;
  std::vector<ByteRange> lent_;
  std::vector<ByteRange> pooled_;  // By this step.
  std::vector<ByteRange> taken_;   // Kept between calls, to spare an allocation.
  std::int64_t in_arena_ = 0;
  std::int64_t in_pool_ = 0;
};

}  // namespace memplan::session
