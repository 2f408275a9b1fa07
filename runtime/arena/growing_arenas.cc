// A queue of leases whose arenas are replaced by larger ones.
//
// If no arena has room for the first request in the queue, an idle arena is claimed for it. The
// request's thread then frees that arena and allocates a larger one, outside the lock. An arena
// whose leases are all written off counts as idle, but is set aside until they come back.

#include <memplan/growing_arenas.h>

#include <algorithm>

#include "runtime/arena/lease_queue.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan {

using internal::Allocation;

class GrowingArenas::Queue final : public internal::LeaseQueue, public internal::Cache {
 public:
  Queue(Allocation::Source source, int count)
      : LeaseQueue(std::move(source), std::vector<std::unique_ptr<Allocation>>(count)) {}
  ~Queue() override { std::ranges::for_each(set_aside_, retire); }

  absl::StatusOr<Leased> acquire_or_grow(const Request& request) {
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

  absl::Status reserve(Bytes bytes) {
    for (Arena& arena : arenas_) {
      std::unique_lock lock(mutex_);
      if (!is_idle(arena) || (arena.memory != nullptr && arena.bytes() >= bytes)) continue;
      arena.is_being_replaced = true;
      lock.unlock();
      MEMPLAN_RETURN_IF_ERROR(replace(arena, bytes));
    }
    return absl::OkStatus();
  }

  void write_off(const internal::Storage* storage) {
    const std::scoped_lock lock(mutex_);
    for (Arena& arena : arenas_) {
      for (Extent& extent : arena.extents) extent.is_written_off |= &extent == storage;
    }
    wake_first();
  }

  Bytes release_idle(bool /*may_wait*/) override {
    Bytes bytes = free_returned_arenas();
    std::vector<std::unique_ptr<Allocation>> released;  // Must outlive the lock.
    const std::scoped_lock lock(mutex_);
    for (Arena& arena : arenas_) {
      if (!is_idle(arena)) continue;
      bytes += arena.bytes();
      released.push_back(std::move(arena.memory));
    }
    return bytes;
  }

  Bytes cached_bytes() const override {
    const std::scoped_lock lock(mutex_);
    Bytes bytes = 0;
    for (const Arena& arena : arenas_)
      bytes += std::ranges::all_of(arena.extents, &Extent::is_returned) ? arena.bytes() : 0;
    return bytes;
  }

  Bytes held_bytes() const {
    const std::scoped_lock lock(mutex_);
    Bytes bytes = arena_bytes();
    for (const Arena& arena : set_aside_) bytes += arena.bytes();
    return bytes;
  }

 private:
  // These two need the lock.
  bool is_idle(Arena& arena) {
    reclaim(arena);
    return arena.extents.empty() && !arena.is_being_replaced;
  }

  Extent* claim_idle_arena(const Request& request) {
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
  absl::Status replace(Arena& arena, Bytes bytes) {
    arena.memory.reset();
    auto memory = without_exceptions([&] {
      return Allocation::create(source_, bytes, Allocation::OnShortage::kReleaseIdleMemory);
    });
    const std::scoped_lock lock(mutex_);
    if (memory.ok()) arena.memory.swap(*memory);
    arena.is_being_replaced = false;
    wake_first();
    return memory.status();
  }

  bool is_worth_waiting_for(Bytes bytes) const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(arenas_, [&](const Arena& arena) {
      return arena.bytes() >= bytes && std::ranges::none_of(arena.extents, &Extent::is_written_off);
    });
  }

  // Those that were set aside, and whose leases have come back after all.
  Bytes free_returned_arenas() {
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

  std::list<Arena> set_aside_;
};

absl::StatusOr<GrowingArenas> GrowingArenas::create(int arenas, const Device& device,
                                                    const std::optional<MemoryBudget>& budget) {
  if (arenas < 1) return invalid("there must be at least one arena, not ", arenas);
  return without_exceptions([&]() -> absl::StatusOr<GrowingArenas> {
    // A budget of its own lets a full device, too, take idle arenas back.
    const auto account =
        std::make_shared<internal::Budget>(INT64_MAX, internal::account_of(budget));
    const auto queue = std::make_shared<Queue>(
        Allocation::Source{
            .backend = device.backend(), .budget = account, .wants_huge_pages = true},
        arenas);
    account->add_cache(queue);
    return GrowingArenas(queue);
  });
}

absl::StatusOr<DeviceTensor> GrowingArenas::acquire(Bytes bytes, Stream stream,
                                                    const WaitLimit& limit) const {
  if (bytes < 0 || bytes > kMaxBytes) return invalid("cannot lease ", bytes, " bytes");
  return without_exceptions([&]() -> absl::StatusOr<DeviceTensor> {
    MEMPLAN_ASSIGN_OR_RETURN(
        Queue::Leased leased,
        queue_->acquire_or_grow({.bytes = bytes, .limit = limit, .stream = stream}));
    return DeviceTensor(std::move(leased.storage), leased.block.data(), DatumType::kUint8, {bytes},
                        bytes);
  });
}

absl::Status GrowingArenas::reserve(Bytes bytes) const {
  if (bytes < 0 || bytes > kMaxBytes) return invalid("cannot reserve ", bytes, " bytes");
  return queue_->reserve(bytes);
}

void GrowingArenas::write_off(const DeviceTensor& lease) const {
  queue_->write_off(lease.storage().get());
}
void GrowingArenas::trim() const { queue_->release_idle(/*may_wait=*/false); }
Bytes GrowingArenas::held_bytes() const { return queue_->held_bytes(); }
ArenaSetStats GrowingArenas::stats() const { return queue_->stats(); }

}  // namespace memplan
