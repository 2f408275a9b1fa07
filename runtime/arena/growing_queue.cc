// A queue of leases whose arenas are replaced by larger ones.
//
// If no arena has room for the first request in the queue, an idle arena is claimed for it. The
// request's thread then frees that arena and allocates a larger one, outside the lock. An arena
// whose leases are all written off counts as idle, but is set aside until they come back.
//
// Leases crowd towards the first arena's start, so the pages beyond the furthest recent lease are
// the ones that go back to the host.

#include "runtime/arena/growing_queue.h"

#include <malloc.h>

#include <algorithm>

#include "schema/base/errors.h"

namespace memplan::internal {

GrowingQueue::GrowingQueue(Allocation::Source source, int count, bool keeps_idle_memory,
                           Bytes least_bytes)
    : LeaseQueue(std::move(source), std::vector<std::unique_ptr<Allocation>>(count)),
      least_bytes_(least_bytes),
      recent_(!source_.backend->is_cuda() && !keeps_idle_memory) {}

GrowingQueue::~GrowingQueue() { std::ranges::for_each(set_aside_, retire); }

absl::StatusOr<LeaseQueue::Leased> GrowingQueue::acquire_or_grow(const Request& request) {
  free_returned_arenas();
  bool has_claimed = false;
  const auto make_room = [&](const Request& first) {
    Extent* extent = claim_idle_arena(first);
    has_claimed = extent != nullptr;
    return extent;
  };
  MEMPLAN_ASSIGN_OR_RETURN(Extent * extent, take(request, make_room));
  if (!has_claimed) return leased(extent);

  absl::Status replaced = replace(arenas_[extent->arena], request.bytes);
  if (replaced.ok()) return leased(extent);
  extent->on_last_release();
  // There is no memory for another arena, but one that is in use may be large enough.
  if (!is_worth_waiting_for(request.bytes)) return replaced;
  return acquire(request);
}

absl::Status GrowingQueue::reserve(Bytes bytes) {
  for (Arena& arena : arenas_) {
    std::unique_lock lock(mutex_);
    if (!is_idle(arena) || (arena.memory != nullptr && arena.bytes() >= bytes)) continue;
    arena.is_being_replaced = true;
    lock.unlock();
    MEMPLAN_RETURN_IF_ERROR(replace(arena, bytes));
  }
  return absl::OkStatus();
}

void GrowingQueue::write_off(const Storage* storage) {
  const std::scoped_lock lock(mutex_);
  for (Arena& arena : arenas_) {
    for (Extent& extent : arena.extents) extent.is_written_off |= &extent == storage;
  }
  wake_first();
}

Bytes GrowingQueue::release_idle(bool /*may_wait*/) {
  Bytes bytes = free_returned_arenas();
  std::vector<std::unique_ptr<Allocation>> released;  // Must outlive the lock.
  const std::scoped_lock lock(mutex_);
  for (Arena& arena : arenas_) {
    if (!is_idle(arena) || arena.was_leased_whole) continue;
    bytes += arena.bytes();
    released.push_back(std::move(arena.memory));
  }
  return bytes;
}

Bytes GrowingQueue::cached_bytes() const {
  const std::scoped_lock lock(mutex_);
  Bytes bytes = 0;
  for (const Arena& arena : arenas_)
    bytes += std::ranges::all_of(arena.extents, &Extent::is_returned) ? arena.bytes() : 0;
  return bytes;
}

Bytes GrowingQueue::held_bytes() const {
  const std::scoped_lock lock(mutex_);
  Bytes bytes = arena_bytes();
  for (const Arena& arena : set_aside_) bytes += arena.bytes();
  return bytes;
}

bool GrowingQueue::is_idle(Arena& arena) {
  reclaim(arena);
  return arena.extents.empty() && !arena.is_being_replaced;
}

LeaseQueue::Extent* GrowingQueue::claim_idle_arena(const Request& request) {
  for (int index = 0; index < std::ssize(arenas_); ++index) {
    Arena& arena = arenas_[index];
    if (arena.is_being_replaced || !std::ranges::all_of(arena.extents, &Extent::is_written_off))
      continue;
    if (!arena.extents.empty()) set_aside_.push_back(std::exchange(arena, {}));
    arena.is_being_replaced = true;
    return lease(index, arena.extents.end(), 0, request);
  }
  return nullptr;
}

// For an arena that this thread has claimed. The old memory goes first, to make room.
absl::Status GrowingQueue::replace(Arena& arena, Bytes bytes) {
  arena.memory.reset();
  auto memory = without_exceptions([&] {
    return Allocation::create(source_, std::max(bytes, least_bytes_),
                              Allocation::OnShortage::kReleaseIdleMemory);
  });
  const std::scoped_lock lock(mutex_);
  if (memory.ok()) arena.memory.swap(*memory);
  arena.is_being_replaced = false;
  wake_first();
  return memory.status();
}

bool GrowingQueue::is_worth_waiting_for(Bytes bytes) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(arenas_, [&](const Arena& arena) {
    return arena.bytes() >= bytes && std::ranges::none_of(arena.extents, &Extent::is_written_off);
  });
}

// Those that were set aside, and whose leases have come back after all.
Bytes GrowingQueue::free_returned_arenas() {
  std::list<Arena> returned;  // Must outlive the lock.
  const std::scoped_lock lock(mutex_);
  Bytes bytes = 0;
  for (auto next = set_aside_.begin(); next != set_aside_.end();) {
    const auto arena = next++;
    if (!is_idle(*arena)) continue;
    bytes += arena->bytes();
    returned.splice(returned.end(), set_aside_, arena);
  }
  return bytes;
}

void GrowingQueue::note_use(const Extent& extent) {
  Bytes reach = extent.offset + extent.bytes;
  for (int earlier = 0; earlier < extent.arena; ++earlier) reach += arenas_[earlier].bytes();
  if (!recent_.is_new_peak(reach)) return;
  recent_.note_peak(reach, std::static_pointer_cast<GrowingQueue>(shared_from_this()));
}

void GrowingQueue::give_gaps_back(Arena& arena, Bytes from) {
  if (arena.bytes() == 0) return;
  reclaim(arena);
  for (const Extent& extent : arena.extents) {
    give_pages_back(arena.memory->data() + from, extent.offset - from);
    from = std::max(from, extent.offset + extent.bytes);
  }
  give_pages_back(arena.memory->data() + from, arena.bytes() - from);
}

// A lease that is merely held counts as no use, since its own bytes are passed over anyway.
bool GrowingQueue::give_back_unused() {
  std::unique_lock lock(mutex_);
  const std::optional<Bytes> needed = recent_.end_period(/*in_use=*/0);
  Bytes start = 0;
  for (Arena& arena : arenas_) {
    if (needed) give_gaps_back(arena, std::clamp<Bytes>(*needed - start, 0, arena.bytes()));
    start += arena.bytes();
  }
  const bool keeps_watching = recent_.keeps_watching();
  lock.unlock();
  // The requests have ended, and glibc still has their inputs and the engine's own garbage.
  if (needed == 0) malloc_trim(0);
  return keeps_watching;
}

void GrowingQueue::trim() {
  release_idle(/*may_wait=*/false);
  if (source_.backend->is_cuda()) return;
  const std::scoped_lock lock(mutex_);
  for (Arena& arena : arenas_) give_gaps_back(arena, 0);
}

}  // namespace memplan::internal
