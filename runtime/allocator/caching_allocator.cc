// The allocator behind every dynamic pool.
//
// A request is served from the size cache if the pool has one, then from the heap's free blocks,
// and only then from a new segment of the device. If the device or a budget is full, it waits for
// the streams, merges what is free, has every cache of the budget give its idle segments back, and
// tries once more. A freed block remembers the stream that used it last, which may take it again at
// once.

#include "runtime/allocator/caching_allocator.h"

namespace memplan::internal {
namespace {

// So that small tensors do not each cost a call to the device.
constexpr Bytes kSmallestSegment = Bytes{64} << 10;
using OnShortage = Allocation::OnShortage;

}  // namespace

Device Block::device() const { return Device(owner->source_.backend); }
void Block::on_last_release() noexcept { owner->recycle(this); }

absl::Status Block::hold_until_done(Stream stream) {
  return without_exceptions([&] {
    std::shared_ptr<Fence> fence = owner->source_.backend->mark(stream, std::nullopt).fence;
    const std::scoped_lock lock(owner->lock_);
    all_passed(holds);
    add_fence(holds, std::move(fence));
    return absl::OkStatus();
  });
}

std::shared_ptr<CachingAllocator> CachingAllocator::create(const PoolOptions& options,
                                                           std::shared_ptr<Budget> budget,
                                                           const Policy& policy,
                                                           absl::Status problem) {
  const absl::StatusOr<Backend*> backend = backend_for(options.device);
  problem.Update(backend.status());
  problem.Update(check_alignment(options.alignment));
  // A budget of its own lets a full device, too, make it release idle memory.
  budget = std::make_shared<Budget>(INT64_MAX, std::move(budget));
  constexpr Bytes kWidestElement = 16;
  auto allocator = std::make_shared<CachingAllocator>(
      Allocation::Source{backend.value_or(nullptr), budget,
                         std::max(options.alignment, kWidestElement), policy.wants_huge_pages,
                         policy.frees},
      policy, options.keeps_idle_memory, std::move(problem));
  budget->add_cache(allocator);
  allocator->self_ = allocator;
  return {allocator.get(), [](CachingAllocator* owned) { owned->close(); }};
}

CachingAllocator::CachingAllocator(Allocation::Source source, const Policy& policy,
                                   bool keeps_idle_memory, absl::Status problem)
    : source_(std::move(source)),
      policy_(policy),
      problem_(std::move(problem)),
      is_plain_(problem_.ok() && !source_.backend->is_cuda() &&
                !SizeCache(policy.size_cache).is_enabled() && policy.shares_segments &&
                policy.keeps_idle_segments && policy.pressure_threshold >= 1),
      lock_(/*holders_may_block=*/!is_plain_),
      size_cache_(policy.size_cache),
      recent_(problem_.ok() && !source_.backend->is_cuda() && !keeps_idle_memory) {}

CachingAllocator::~CachingAllocator() {
  release_idle(/*may_wait=*/true);
  const Fences fences = heap_.pending_fences();
  for (auto& segment : heap_.remove_all_segments()) Allocation::retire(std::move(segment), fences);
}

void CachingAllocator::close() {
  release_idle(/*may_wait=*/false);
  std::shared_ptr<CachingAllocator> last;  // Must outlive the lock.
  const std::scoped_lock lock(lock_);
  is_closed_ = true;
  if (allocations_ == deallocations_) last = std::move(self_);
}

absl::StatusOr<Device> CachingAllocator::device() const {
  if (source_.backend == nullptr) return problem_;
  return Device(source_.backend);
}

Block* CachingAllocator::allocate_slowly(Bytes bytes, Stream stream, absl::Status& status) {
  const absl::StatusOr<Block*> block = without_exceptions([&]() -> absl::StatusOr<Block*> {
    MEMPLAN_RETURN_IF_ERROR(problem_);
    if (bytes < 0 || bytes > kMaxBytes) return invalid("cannot allocate ", bytes, " bytes");
    MEMPLAN_ASSIGN_OR_RETURN(const StreamId id, source_.backend->identify(stream));
    MEMPLAN_ASSIGN_OR_RETURN(Block * found, find_or_grow(bytes, id));
    found->stream = stream;
    found->stream_id = id;
    // The graph being captured will have this address built in.
    if (!id) found->hold_until_done(stream).IgnoreError();
    return found;
  });
  status = block.status();
  return block.value_or(nullptr);
}

Block* CachingAllocator::find(Bytes bytes, StreamId stream, bool empties_cache, Heap::Reach reach) {
  const Bytes size = padded(std::max<Bytes>(bytes, 1));
  const std::scoped_lock lock(lock_);
  Block* block = size_cache_.take(size, stream);
  if (block == nullptr) block = heap_.take(size, stream, reach);
  if (block == nullptr) {
    if (empties_cache) size_cache_.empty_into(heap_);
    heap_.settle();
    block = heap_.take(size, stream, reach);
  }
  return block == nullptr ? nullptr : hand_out(block, bytes);
}

absl::StatusOr<Block*> CachingAllocator::find_or_grow(Bytes bytes, StreamId stream) {
  // Blocks that only a per-size limit keeps whole would otherwise pile up, a few of every size.
  const bool caches_without_bound = policy_.size_cache.blocks == INT64_MAX;
  if (Block* block = policy_.shares_segments
                         ? find(bytes, stream, caches_without_bound, Heap::Reach::kOwnTier)
                         : nullptr)
    return block;
  // While the stream captures, nothing is freed or waited for.
  const bool may_release = stream.has_value();
  const Bytes size = padded(std::max<Bytes>(bytes, 1));
  absl::StatusOr<Block*> grown =
      grow(bytes, next_segment_bytes(size, may_release), OnShortage::kFail);
  if (!absl::IsResourceExhausted(grown.status())) return grown;
  if (may_release) wait_for_streams();
  if (Block* block = find(bytes, stream, /*empties_cache=*/true, Heap::Reach::kOwnTier))
    return block;
  grown = grow(bytes, size, may_release ? OnShortage::kReleaseIdleMemory : OnShortage::kFail);
  if (!absl::IsResourceExhausted(grown.status())) return grown;
  Block* borrowed = find(bytes, stream, /*empties_cache=*/true, Heap::Reach::kAnyTier);
  return borrowed != nullptr ? borrowed : grown;
}

// Idle segments that are all too small are traded for one as large as they were together, so the
// heap ends up as a few segments that fit the workload instead of one for each size it has seen.
Bytes CachingAllocator::next_segment_bytes(Bytes size, bool may_release) {
  Heap::Segments released;  // Must outlive the lock.
  const std::scoped_lock lock(lock_);
  heap_.settle();
  const Tier tier = tier_of(size);
  const Bytes held = heap_.held_bytes(tier);
  if (may_release) released = heap_.remove_idle_segments(tier);
  Bytes idle = 0;
  for (const auto& segment : released) idle += segment->bytes();
  if (!policy_.shares_segments) return size;
  // Under a shared limit, room that one pool holds in reserve is room that the others lack.
  const Bytes reserve =
      std::min(std::max<Bytes>(kSmallestSegment, held / 16), source_.budget->tightest_limit() / 16);
  return std::max({size, idle, reserve & -source_.alignment,
                   tier == kLarge ? padded(policy_.least_segment_bytes) : 0});
}

absl::StatusOr<Block*> CachingAllocator::grow(Bytes bytes, Bytes segment_bytes,
                                              OnShortage on_shortage) {
  MEMPLAN_ASSIGN_OR_RETURN(std::unique_ptr<Allocation> segment,
                           Allocation::create(source_, segment_bytes, on_shortage));
  const std::scoped_lock lock(lock_);
  ++misses_;
  return hand_out(
      heap_.take_from_new_segment(std::move(segment), padded(std::max<Bytes>(bytes, 1))), bytes);
}

absl::StatusOr<DeviceTensor> CachingAllocator::allocate_tensor(DatumType dtype, ShapeView shape,
                                                               Stream stream, bool zeroed) {
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes bytes, tensor_bytes(dtype, shape));
  absl::Status status;
  Block* block = allocate(bytes, stream, status);
  if (block == nullptr) return status;
  DeviceTensor tensor = DeviceTensor(StorageRef(block), block->data, dtype, shape, bytes);
  if (zeroed && bytes > 0)
    MEMPLAN_RETURN_IF_ERROR(source_.backend->fill(block->data, 0, bytes, stream));
  return tensor;
}

absl::StatusOr<DeviceTensor> CachingAllocator::allocate_opaque(Bytes bytes, Stream stream) {
  absl::Status status;
  Block* block = allocate(bytes, stream, status);
  if (block == nullptr) return status;
  return DeviceTensor(StorageRef(block), block->data, DatumType::kUndefined, {}, bytes);
}

absl::Status CachingAllocator::refuse(const StorageRef& storage) {
  return storage.get() == nullptr
             ? refused("double free: this memory was already given back, or moved from")
             : invalid("this memory belongs to another pool");
}

absl::Status CachingAllocator::move_to_stream(StorageRef& storage, Stream stream) {
  auto& block = static_cast<Block&>(*storage.get());
  // Others who hold the block go on using it on its own stream.
  if (!storage.is_only()) return block.hold_until_done(stream);
  block.stream = stream;
  block.stream_id = std::nullopt;
  return absl::OkStatus();
}

void CachingAllocator::recycle(Block* block) {
  if (is_plain_) [[likely]] {
    const std::scoped_lock lock(lock_);
    if (!is_closed_) [[likely]] {
      note_return(block);
      return heap_.give_back_clean(block);
    }
  }
  recycle_slowly(block);
}

void CachingAllocator::recycle_slowly(Block* block) {
  std::shared_ptr<CachingAllocator> last;  // These two must outlive the lock.
  Heap::Segments released;
  const std::scoped_lock lock(lock_);
  note_return(block);
  // Marked under the lock, so that a lane's fence is always the latest of its stream.
  StreamMark mark = source_.backend->mark(block->stream, block->stream_id);
  const bool may_release = mark.stream.has_value() || mark.fence == nullptr;
  if (size_cache_.is_enabled() && !is_closed_) {
    size_cache_.keep(block, std::move(mark), heap_);
  } else {
    heap_.give_back(block, std::move(mark));
  }
  const bool is_under_pressure = source_.budget->largest_share_used() > policy_.pressure_threshold;
  if (may_release && (is_closed_ || is_under_pressure || !policy_.keeps_idle_segments)) {
    if (is_under_pressure) size_cache_.empty_into(heap_);
    heap_.settle();
    released = heap_.remove_idle_segments();
  }
  if (is_closed_ && allocations_ == deallocations_) last = std::move(self_);
}

void CachingAllocator::wait_for_streams() {
  Fences fences;
  {
    const std::scoped_lock lock(lock_);
    size_cache_.empty_into(heap_);
    fences = heap_.pending_fences();
  }
  for (const auto& fence : fences) fence->wait();
}

Bytes CachingAllocator::release_idle(bool may_wait) {
  if (may_wait) wait_for_streams();
  Heap::Segments released;  // Must outlive the lock.
  const std::scoped_lock lock(lock_);
  size_cache_.empty_into(heap_);
  heap_.settle();
  const Bytes held = heap_.held_bytes();
  released = heap_.remove_idle_segments();
  return held - heap_.held_bytes();
}

// Which free blocks the recent requests use is not known, so those take their faults again, once.
void CachingAllocator::give_free_pages_back() {
  const auto give_back = [](const Block& block) { give_pages_back(block.data, block.size); };
  heap_.for_each_free_block(give_back);
  size_cache_.for_each_block(give_back);
}

bool CachingAllocator::give_back_unused() {
  const std::scoped_lock lock(lock_);
  if (recent_.end_period(block_bytes_)) give_free_pages_back();
  return recent_.keeps_watching();
}

void CachingAllocator::trim() {
  release_idle(/*may_wait=*/false);
  const std::scoped_lock lock(lock_);
  if (problem_.ok() && !source_.backend->is_cuda()) give_free_pages_back();
}

Bytes CachingAllocator::cached_bytes() const {
  const std::scoped_lock lock(lock_);
  return heap_.held_bytes() - block_bytes_;
}

std::int64_t CachingAllocator::cached_blocks() const {
  const std::scoped_lock lock(lock_);
  return size_cache_.blocks();
}

PoolStatistics CachingAllocator::statistics() const {
  const std::scoped_lock lock(lock_);
  const Bytes cached = heap_.held_bytes() - block_bytes_;
  return {.total_allocations = allocations_,
          .total_deallocations = deallocations_,
          .active_allocations = allocations_ - deallocations_,
          .current_bytes = current_bytes_,
          .peak_bytes = peak_bytes_,
          .held_bytes = heap_.held_bytes(),
          .cached_bytes = cached,
          .fragmentation_ratio = cached == 0 ? 0
                                             : 1 - static_cast<double>(heap_.largest_free_block()) /
                                                       static_cast<double>(cached),
          .mean_allocation_bytes = allocations_ == 0 ? 0
                                                     : static_cast<double>(requested_total_) /
                                                           static_cast<double>(allocations_),
          .cache_hits = allocations_ - misses_,
          .cache_misses = misses_};
}

}  // namespace memplan::internal
