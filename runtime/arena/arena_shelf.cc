#include "runtime/arena/arena_shelf.h"

#include <algorithm>
#include <iterator>

#include <absl/cleanup/cleanup.h>

#include "runtime/access.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::internal {
namespace {

using Clock = std::chrono::steady_clock;

void sleep_until(std::condition_variable& turn, std::unique_lock<std::mutex>& lock,
                 ArenaShelf::Deadline deadline) {
  if (deadline == ArenaShelf::Deadline::max()) return turn.wait(lock);
  turn.wait_until(lock, deadline);
}

}  // namespace

Device ArenaShelf::Extent::device() const { return Access::device(shelf->source_.backend); }

absl::Status ArenaShelf::Extent::hold_until_done(Stream stream) {
  return without_exceptions([&] {
    std::shared_ptr<Fence> fence = shelf->source_.backend->mark(stream, std::nullopt).fence;
    const std::scoped_lock lock(shelf->mutex_);
    all_passed(fences);
    add_fence(fences, std::move(fence));
    return absl::OkStatus();
  });
}

// Marked only now, since a tensor kept past the release may have been given more work.
void ArenaShelf::Extent::on_last_release() noexcept {
  std::shared_ptr<Fence> fence = shelf->source_.backend->mark(stream, stream_id).fence;
  const std::shared_ptr<ArenaShelf> owner = shelf;
  const std::scoped_lock lock(owner->mutex_);
  add_fence(fences, std::move(fence));
  shelf.reset();
  --owner->stats_.leased;
  owner->stats_.leased_bytes -= bytes;
  owner->wake_first();
  --owner->users_;
}

ArenaShelf::ArenaShelf(Allocation::Source source, int count)
    : source_(std::move(source)), arenas_(count) {}

ArenaShelf::~ArenaShelf() {
  std::ranges::move(arenas_, std::back_inserter(replaced_));
  for (Arena& arena : replaced_) {
    Fences fences;
    for (Extent& extent : arena.extents)
      std::ranges::move(extent.fences, std::back_inserter(fences));
    Allocation::retire(std::move(arena.memory), std::move(fences));
  }
}

void ArenaShelf::move_to_stream(const StorageRef& storage, Stream stream) {
  auto& extent = static_cast<Extent&>(*storage.get());
  const StreamId id = extent.shelf->source_.backend->identify(stream).value_or(std::nullopt);
  const std::scoped_lock lock(extent.shelf->mutex_);
  extent.stream = stream;
  extent.stream_id = id;
}

void ArenaShelf::wake_first() {
  if (!queue_.empty()) queue_.front().notify_one();
}

void ArenaShelf::reclaim(Arena& arena) {
  for (auto next = arena.extents.begin(); next != arena.extents.end();) {
    const auto extent = next++;
    if (extent->is_returned() && all_passed(extent->fences))
      spare_extents_.splice(spare_extents_.end(), arena.extents, extent);
  }
}

ArenaShelf::Extent* ArenaShelf::lend(int index, std::list<Extent>::iterator above, Bytes offset,
                                     const Request& request) {
  if (spare_extents_.empty()) spare_extents_.emplace_back();
  Extent& extent = spare_extents_.front();
  arenas_[index].extents.splice(above, spare_extents_, spare_extents_.begin());
  extent.shelf = shared_from_this();
  extent.arena = index;
  extent.offset = offset;
  extent.bytes = request.bytes;
  extent.is_whole = request.is_whole;
  extent.is_written_off = false;
  extent.stream = request.stream;
  extent.stream_id = request.stream_id;
  ++stats_.leased;
  stats_.leased_bytes += extent.bytes;
  return &extent;
}

// First fit crowds small loans into the first arenas, which leaves the last ones whole.
ArenaShelf::Extent* ArenaShelf::try_take(const Request& request) {
  std::erase_if(replaced_, [&](Arena& arena) {
    reclaim(arena);
    if (arena.extents.empty()) held_bytes_ -= arena.bytes();
    return arena.extents.empty();
  });
  for (int index = 0; index < std::ssize(arenas_); ++index) {
    Arena& arena = arenas_[index];
    reclaim(arena);
    if (!arena.extents.empty() && (request.is_whole || arena.extents.front().is_whole)) continue;
    Bytes offset = 0;
    auto above = arena.extents.begin();
    for (; above != arena.extents.end() && offset + request.bytes > above->offset; ++above)
      offset = round_up(above->offset + above->bytes, source_.alignment);
    if (arena.memory != nullptr && offset + request.bytes <= arena.bytes())
      return lend(index, above, offset, request);
  }
  return request.may_grow ? take_idle_arena(request) : nullptr;
}

// It is lent whole while it grows, which happens outside the lock.
ArenaShelf::Extent* ArenaShelf::take_idle_arena(const Request& request) {
  for (int index = 0; index < std::ssize(arenas_); ++index) {
    Arena& arena = arenas_[index];
    if (!std::ranges::all_of(arena.extents, &Extent::is_written_off)) continue;
    if (!arena.extents.empty()) replaced_.push_back(std::exchange(arena, {}));
    Extent* extent = lend(index, arena.extents.end(), 0, request);
    extent->is_whole = true;
    return extent;
  }
  return nullptr;
}

const ArenaShelf::Extent* ArenaShelf::find_returned(bool (*matches)(const Extent&)) const {
  for (const Arena& arena : arenas_) {
    for (const Extent& extent : arena.extents) {
      if (extent.is_returned() && matches(extent)) return &extent;
    }
  }
  return nullptr;
}

// For the first in the queue: waits until a loan comes back, or queued work may have run. That is
// polled, since an event cannot wake a condition variable.
void ArenaShelf::watch_device(const Request& request, std::unique_lock<std::mutex>& lock) {
  const bool is_capturing = !request.stream_id;
  const Extent* stuck = find_returned(
      [](const Extent& extent) { return std::ranges::any_of(extent.fences, &Fence::needs_wait); });
  if (stuck != nullptr && !is_capturing) {
    const std::shared_ptr<Fence> fence = *std::ranges::find_if(stuck->fences, &Fence::needs_wait);
    lock.unlock();
    const bool has_passed = fence->wait();
    lock.lock();
    if (has_passed) return;
  }
  const bool has_work_queued = find_returned([](const Extent&) { return true; }) != nullptr;
  sleep_until(queue_.front(), lock,
              has_work_queued ? std::min(request.limit.deadline, Clock::now() + kPollInterval)
                              : request.limit.deadline);
}

ArenaShelf::Extent* ArenaShelf::take_after_waiting(const Request& request,
                                                   std::unique_lock<std::mutex>& lock) {
  ++stats_.waits;
  const Clock::time_point start = Clock::now();
  const auto turn = queue_.emplace(queue_.end());
  const absl::Cleanup leave = [&] {
    queue_.erase(turn);
    wake_first();
    stats_.time_waited += Clock::now() - start;
  };
  while (request.limit.check().ok()) {
    if (turn == queue_.begin()) {
      watch_device(request, lock);
    } else {
      sleep_until(*turn, lock, request.limit.deadline);
    }
    Extent* extent = turn == queue_.begin() ? try_take(request) : nullptr;
    if (extent != nullptr) return extent;
  }
  return nullptr;
}

// The threads that used it when the process forked would never give anything back in the child.
absl::Status ArenaShelf::check_not_inherited_in_use() {
  if (generation_ == fork_generation()) return absl::OkStatus();
  if (users_ > 0)
    return refused("the arenas were in use when the process forked; make new ones in the child");
  generation_ = fork_generation();
  return absl::OkStatus();
}

absl::StatusOr<ArenaShelf::Extent*> ArenaShelf::take(Request request) {
  MEMPLAN_RETURN_IF_ERROR(check_not_inherited_in_use());
  MEMPLAN_ASSIGN_OR_RETURN(request.stream_id, source_.backend->identify(request.stream));
  ++users_;
  absl::Cleanup leave = [&] { --users_; };
  const std::stop_callback wake_all(request.limit.stop, [&] {
    const std::scoped_lock lock(mutex_);
    for (std::condition_variable& waiter : queue_) waiter.notify_one();
  });
  std::unique_lock lock(mutex_);
  Extent* extent = queue_.empty() ? try_take(request) : nullptr;
  if (extent == nullptr) extent = take_after_waiting(request, lock);
  if (extent == nullptr) {
    if (request.limit.stop.stop_requested()) return request.limit.check();
    ++stats_.timeouts;
    if (!request.is_whole) {
      return absl::DeadlineExceededError(
          absl::StrCat("no arena has ", request.bytes, " bytes ready: ", stats_.leased,
                       " leases hold ", stats_.leased_bytes, " of ", held_bytes_, " bytes, and ",
                       queue_.size(), " requests are waiting"));
    }
    return absl::DeadlineExceededError(
        absl::StrCat("no arena is ready: ", stats_.leased, " of ", arenas_.size(),
                     " are leased or held by a tensor, and the rest have work queued"));
  }
  std::move(leave).Cancel();
  ++stats_.acquisitions;
  stats_.peak_leased = std::max(stats_.peak_leased, stats_.leased);
  stats_.peak_leased_bytes = std::max(stats_.peak_leased_bytes, stats_.leased_bytes);
  return extent;
}

absl::Status ArenaShelf::grow(Extent& whole, Bytes bytes) {
  Arena& arena = arenas_[whole.arena];
  const Bytes before = arena.bytes();
  arena.memory.reset();
  auto memory = Allocation::create(source_, bytes, Allocation::OnShortage::kReleaseIdleMemory);
  const std::scoped_lock lock(mutex_);
  if (memory.ok()) arena.memory.swap(*memory);
  held_bytes_ += arena.bytes() - before;
  whole.is_whole = arena.memory == nullptr;
  wake_first();
  return memory.status();
}

absl::Status ArenaShelf::reserve(Bytes bytes) {
  for (int index = 0; index < std::ssize(arenas_); ++index) {
    std::unique_lock lock(mutex_);
    Arena& arena = arenas_[index];
    reclaim(arena);
    if (!arena.extents.empty() || (arena.memory != nullptr && arena.bytes() >= bytes)) continue;
    Extent& whole = arena.extents.emplace_back();
    whole.shelf = shared_from_this();
    whole.arena = index;
    whole.is_whole = true;
    lock.unlock();
    const absl::Status status = grow(whole, bytes);
    lock.lock();
    arena.extents.remove_if([&](const Extent& extent) { return &extent == &whole; });
    wake_first();
    MEMPLAN_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

ArenaShelf::Loan ArenaShelf::loan_of(Extent* extent) {
  std::byte* start = arenas_[extent->arena].memory->data() + extent->offset;
  return {StorageRef(extent), absl::MakeSpan(start, extent->bytes), extent->arena};
}

absl::StatusOr<ArenaShelf::Loan> ArenaShelf::borrow(Bytes bytes, const WaitLimit& limit,
                                                    Stream stream) {
  MEMPLAN_ASSIGN_OR_RETURN(Extent * extent, take({bytes, /*is_whole=*/true, limit, stream}));
  return loan_of(extent);
}

absl::StatusOr<ArenaShelf::Loan> ArenaShelf::borrow_part(Bytes bytes, const WaitLimit& limit,
                                                         Stream stream) {
  MEMPLAN_ASSIGN_OR_RETURN(Extent * extent, take({bytes, /*is_whole=*/false, limit, stream}));
  return loan_of(extent);
}

absl::StatusOr<ArenaShelf::Loan> ArenaShelf::borrow_growing(Bytes bytes, Deadline deadline,
                                                            Stream stream) {
  MEMPLAN_ASSIGN_OR_RETURN(
      Extent * extent,
      take({.bytes = bytes, .limit = {deadline}, .stream = stream, .may_grow = true}));
  absl::Status grown = extent->is_whole ? grow(*extent, bytes) : absl::OkStatus();
  if (grown.ok()) return loan_of(extent);
  StorageRef given_back(extent);
  given_back = StorageRef();
  // There is no room for another arena, but one that is in use may be large enough.
  std::unique_lock lock(mutex_);
  const bool one_exists = std::ranges::any_of(arenas_, [&](const Arena& arena) {
    const bool is_growing = !arena.extents.empty() && arena.extents.front().is_whole;
    return !is_growing && arena.bytes() >= bytes &&
           std::ranges::none_of(arena.extents, &Extent::is_written_off);
  });
  lock.unlock();
  if (!one_exists) return grown;
  return borrow_part(bytes, {deadline}, stream);
}

void ArenaShelf::write_off(const StorageRef& storage) {
  const std::scoped_lock lock(mutex_);
  static_cast<Extent*>(storage.get())->is_written_off = true;
  wake_first();
}

Bytes ArenaShelf::release_idle(bool /*may_wait*/) {
  std::vector<std::unique_ptr<Allocation>> released;  // Must outlive the lock.
  const std::scoped_lock lock(mutex_);
  const Bytes before = held_bytes_;
  const auto release = [&](Arena& arena) {
    reclaim(arena);
    if (!arena.extents.empty()) return;
    held_bytes_ -= arena.bytes();
    released.push_back(std::move(arena.memory));
  };
  std::ranges::for_each(arenas_, release);
  std::ranges::for_each(replaced_, release);
  return before - held_bytes_;
}

Bytes ArenaShelf::cached_bytes() const {
  const std::scoped_lock lock(mutex_);
  Bytes bytes = 0;
  for (const Arena& arena : arenas_)
    bytes += std::ranges::all_of(arena.extents, &Extent::is_returned) ? arena.bytes() : 0;
  return bytes;
}

ArenaSetStats ArenaShelf::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

Bytes ArenaShelf::held_bytes() const {
  const std::scoped_lock lock(mutex_);
  return held_bytes_;
}

}  // namespace memplan::internal
