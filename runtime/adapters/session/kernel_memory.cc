#include "runtime/adapters/session/kernel_memory.h"

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include <absl/container/flat_hash_map.h>

namespace memplan::session {
namespace {

// What ONNX Runtime's own allocator gives: its kernels read whole vectors, also past the end.
constexpr Bytes kVectorBytes = 64;

thread_local KernelMemory* current = nullptr;

// Blocks that may be freed on any thread, at any time.
class Outstanding {
 public:
  static Outstanding& instance() {
    static auto* const blocks = new Outstanding();
    return *blocks;
  }

  // `tensor` is empty for a block of the heap.
  void* add(void* pointer, DeviceTensor tensor) {
    const std::scoped_lock lock(mutex_);
    blocks_[pointer] = std::move(tensor);
    return pointer;
  }

  void remove(void* pointer) {
    std::unique_lock lock(mutex_);
    const auto block = blocks_.extract(pointer);
    lock.unlock();
    if (!block.empty() && !block.mapped()) std::free(pointer);
  }

 private:
  std::mutex mutex_;
  absl::flat_hash_map<void*, DeviceTensor> blocks_;
};

std::byte* aligned(std::byte* pointer) {
  return pointer + (-reinterpret_cast<std::uintptr_t>(pointer) & (kVectorBytes - 1));
}

}  // namespace

void* allocate_for_kernel(std::size_t bytes) {
  if (bytes > kMaxBytes) throw std::bad_alloc();
  const Bytes padded = round_up(static_cast<Bytes>(bytes), kVectorBytes) + kVectorBytes;
  if (current == nullptr) {
    void* pointer = std::aligned_alloc(kVectorBytes, padded);
    if (pointer == nullptr) throw std::bad_alloc();
    return Outstanding::instance().add(pointer, {});
  }
  if (void* lent = current->lend(padded)) return lent;
  const DeviceTensor block = current->take_from_pool(padded);
  return Outstanding::instance().add(block.data(), block);
}

void free_for_kernel(void* pointer) noexcept {
  if (current == nullptr || !current->take_back(pointer)) Outstanding::instance().remove(pointer);
}

KernelMemory::~KernelMemory() { current = nullptr; }

void KernelMemory::remove_live(ByteRange range) {
  const auto is_same = [&](ByteRange other) {
    return other.data() == range.data() && other.size() == range.size();
  };
  const auto found = std::find_if(live_.rbegin(), live_.rend(), is_same);
  if (found != live_.rend()) live_.erase(std::next(found).base());
}

void KernelMemory::begin_call(bool may_lend) {
  may_lend_ = may_lend;
  current = this;
}

bool KernelMemory::end_call() {
  current = nullptr;
  const bool is_all_back = lent_.empty();
  lent_.clear();
  return is_all_back;
}

// The tightest gap, which leaves the large ones to what the kernel asks for next.
void* KernelMemory::lend(Bytes bytes) {
  if (!may_lend_) return nullptr;
  taken_ = live_;
  taken_.insert(taken_.end(), lent_.begin(), lent_.end());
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
  return lent_.emplace_back(best.first(bytes)).data();
}

bool KernelMemory::take_back(const void* pointer) {
  return std::erase_if(lent_, [&](ByteRange range) { return range.data() == pointer; }) > 0;
}

DeviceTensor KernelMemory::take_from_pool(Bytes bytes) {
  absl::StatusOr<DeviceTensor> block = pool_.allocate_opaque(bytes, nullptr);
  if (!block.ok()) {
    failure_ = block.status();
    throw std::bad_alloc();
  }
  ++in_pool_;
  return *std::move(block);
}

}  // namespace memplan::session
