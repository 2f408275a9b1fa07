#include "runtime/execute/scratch_memory.h"

#include <algorithm>

#include "schema/base/errors.h"

namespace memplan::session {

ScratchMemory::ScratchMemory(const ArenaSet& arenas, Stream stream, ByteRange arena,
                             std::function<void(std::vector<ByteRange>&)> add_live)
    : KernelMemory(arenas.device()),
      arenas_(arenas),
      stream_(stream),
      arena_(arena),
      add_live_(std::move(add_live)) {}

void ScratchMemory::begin_step(bool may_lend) {
  may_lend_ = may_lend;
  peak_bytes_ = 0;
  pooled_.clear();
}

absl::StatusOr<DeviceTensor> ScratchMemory::allocate(Bytes bytes, bool is_lasting) {
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor block,
                           arenas_.allocate(DatumType::kUint8, {bytes}, stream_));
  ++in_pool_;
  if (!is_lasting) {
    pooled_.emplace_back(block.data_as<std::byte>(), bytes);
    note_peak();
  }
  return block;
}

// The tightest gap, which leaves the large ones to what the kernel asks for next.
void* ScratchMemory::lend(Bytes bytes) {
  if (!may_lend_) return nullptr;
  const auto mask = static_cast<std::uintptr_t>(KernelAllocator::alignment(arenas_.device()) - 1);
  const auto aligned = [&](std::byte* address) {
    return address + (-reinterpret_cast<std::uintptr_t>(address) & mask);
  };
  taken_ = lent_;
  add_live_(taken_);
  std::erase_if(taken_, [&](ByteRange range) {
    return range.empty() || range.data() < arena_.data() || range.data() >= arena_.end();
  });
  taken_.emplace_back(arena_.end(), 0);
  std::ranges::sort(taken_, {}, [](ByteRange range) { return range.data(); });
  ByteRange best;
  std::byte* start = aligned(arena_.data());
  for (const ByteRange range : taken_) {
    const Bytes gap = range.data() - start;
    if (gap >= bytes && (best.empty() || gap < std::ssize(best))) best = ByteRange(start, gap);
    start = std::max(start, aligned(range.end()));
  }
  if (best.empty()) return nullptr;
  ++in_arena_;
  lent_.push_back(best.first(bytes));
  note_peak();
  return best.data();
}

bool ScratchMemory::take_back(const void* block) {
  const auto is_it = [&](ByteRange range) { return range.data() == block; };
  std::erase_if(pooled_, is_it);
  return std::erase_if(lent_, is_it) > 0;
}

void ScratchMemory::note_peak() {
  Bytes bytes = 0;
  for (const auto* ranges : {&lent_, &pooled_}) {
    for (const ByteRange range : *ranges) bytes += std::ssize(range);
  }
  peak_bytes_ = std::max(peak_bytes_, bytes);
}

}  // namespace memplan::session
