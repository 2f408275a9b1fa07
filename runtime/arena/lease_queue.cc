// Leases bytes of arenas in order of arrival.
//
// Each arena has a list of extents by offset. A request takes the first gap that holds it. One that
// finds none joins a queue, of which only the first may take bytes, so small requests never starve
// a large one. A lease that ends leaves its extent behind with a fence on its stream, and the
// extent is reclaimed once that has passed.
//
// In an arena of 10 with [0, 4) and [6, 8) leased, a request for 2 gets [4, 6). One for 5 waits,
// and a later one for 2 then waits behind it, although [8, 10) is free.

#include "runtime/arena/lease_queue.h"

#include <algorithm>
#include <iterator>

#include <absl/cleanup/cleanup.h>

#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::internal {
namespace {

using Clock = std::chrono::steady_clock;

void sleep_until(std::condition_variable& turn, std::unique_lock<std::mutex>& lock,
                 Clock::time_point deadline) {
  if (deadline == Clock::time_point::max()) return turn.wait(lock);
  turn.wait_until(lock, deadline);
}

}  // namespace

Device LeaseQueue::Extent::device() const { return Device(queue->source_.backend); }

absl::Status LeaseQueue::Extent::hold_until_done(Stream stream) {
  return without_exceptions([&] {
    std::shared_ptr<Fence> fence = queue->source_.backend->mark(stream, std::nullopt).fence;
    const std::scoped_lock lock(queue->mutex_);
    all_passed(fences);
    add_fence(fences, std::move(fence));
    return absl::OkStatus();
  });
}

// Marked only now, since a tensor kept past the release may have been given more work.
void LeaseQueue::Extent::on_last_release() noexcept {
  std::shared_ptr<Fence> fence = queue->source_.backend->mark(stream, stream_id).fence;
  const std::shared_ptr<LeaseQueue> owner = queue;
  const std::scoped_lock lock(owner->mutex_);
  add_fence(fences, std::move(fence));
  owner->note_use(*this);
  queue.reset();
  --owner->stats_.leased;
  owner->stats_.leased_bytes -= bytes;
  owner->wake_first();
  --owner->users_;
}

LeaseQueue::LeaseQueue(Allocation::Source source, std::vector<std::unique_ptr<Allocation>> arenas)
    : source_(std::move(source)), arenas_(arenas.size()) {
  for (std::size_t i = 0; i < arenas.size(); ++i) arenas_[i].memory = std::move(arenas[i]);
}

LeaseQueue::~LeaseQueue() { std::ranges::for_each(arenas_, retire); }

void LeaseQueue::retire(Arena& arena) {
  Fences fences;
  for (Extent& extent : arena.extents) std::ranges::move(extent.fences, std::back_inserter(fences));
  Allocation::retire(std::move(arena.memory), std::move(fences));
}

void LeaseQueue::move_to_stream(const StorageRef& storage, Stream stream) {
  auto& extent = static_cast<Extent&>(*storage.get());
  const StreamId id = extent.queue->source_.backend->identify(stream).value_or(std::nullopt);
  const std::scoped_lock lock(extent.queue->mutex_);
  extent.stream = stream;
  extent.stream_id = id;
}

void LeaseQueue::wake_first() {
  if (!waiters_.empty()) waiters_.front().notify_one();
}

void LeaseQueue::reclaim(Arena& arena) {
  for (auto next = arena.extents.begin(); next != arena.extents.end();) {
    const auto extent = next++;
    if (extent->is_returned() && all_passed(extent->fences))
      spare_extents_.splice(spare_extents_.end(), arena.extents, extent);
  }
}

LeaseQueue::Extent* LeaseQueue::lease(int arena, std::list<Extent>::iterator above, Bytes offset,
                                      const Request& request) {
  if (spare_extents_.empty()) spare_extents_.emplace_back();
  Extent& extent = spare_extents_.front();
  arenas_[arena].extents.splice(above, spare_extents_, spare_extents_.begin());
  extent.queue = shared_from_this();
  extent.arena = arena;
  extent.offset = offset;
  extent.bytes = request.bytes;
  extent.is_whole = request.is_whole;
  extent.is_written_off = false;
  extent.stream = request.stream;
  extent.stream_id = request.stream_id;
  ++stats_.leased;
  stats_.leased_bytes += extent.bytes;
  arenas_[arena].was_leased_whole |= request.is_whole;
  note_use(extent);
  return &extent;
}

// First fit crowds small leases into the first arenas, which leaves the last ones whole.
LeaseQueue::Extent* LeaseQueue::try_take(const Request& request, MakeRoom make_room) {
  for (int index = 0; index < std::ssize(arenas_); ++index) {
    Arena& arena = arenas_[index];
    reclaim(arena);
    if (arena.is_being_replaced || arena.memory == nullptr) continue;
    if (!arena.extents.empty() && (request.is_whole || arena.extents.front().is_whole)) continue;
    Bytes offset = 0;
    auto above = arena.extents.begin();
    for (; above != arena.extents.end() && offset + request.bytes > above->offset; ++above)
      offset = round_up(above->offset + above->bytes, source_.alignment);
    if (offset + request.bytes <= arena.bytes()) return lease(index, above, offset, request);
  }
  return make_room(request);
}

const LeaseQueue::Extent* LeaseQueue::find_returned(bool (*matches)(const Extent&)) const {
  for (const Arena& arena : arenas_) {
    for (const Extent& extent : arena.extents) {
      if (extent.is_returned() && matches(extent)) return &extent;
    }
  }
  return nullptr;
}

// For the first in the queue: waits until a lease comes back, or queued work may have run. That is
// polled, since an event cannot wake a condition variable.
void LeaseQueue::watch_device(const Request& request, std::unique_lock<std::mutex>& lock) {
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
  sleep_until(waiters_.front(), lock,
              has_work_queued ? std::min(request.limit.deadline, Clock::now() + kPollInterval)
                              : request.limit.deadline);
}

LeaseQueue::Extent* LeaseQueue::take_after_waiting(const Request& request, MakeRoom make_room,
                                                   std::unique_lock<std::mutex>& lock) {
  ++stats_.waits;
  const Clock::time_point start = Clock::now();
  const auto turn = waiters_.emplace(waiters_.end());
  const absl::Cleanup leave = [&] {
    waiters_.erase(turn);
    wake_first();
    stats_.time_waited += Clock::now() - start;
  };
  while (request.limit.check().ok()) {
    if (turn == waiters_.begin()) {
      watch_device(request, lock);
    } else {
      sleep_until(*turn, lock, request.limit.deadline);
    }
    Extent* extent = turn == waiters_.begin() ? try_take(request, make_room) : nullptr;
    if (extent != nullptr) return extent;
  }
  return nullptr;
}

// The threads that used it when the process forked would never give anything back in the child.
absl::Status LeaseQueue::check_not_inherited_in_use() {
  if (generation_ == fork_generation()) return absl::OkStatus();
  if (users_ > 0)
    return refused("the arenas were in use when the process forked; make new ones in the child");
  generation_ = fork_generation();
  return absl::OkStatus();
}

absl::Status LeaseQueue::give_up(const Request& request) {
  if (request.limit.stop.stop_requested()) return request.limit.check();
  ++stats_.timeouts;
  if (request.is_whole) {
    return absl::DeadlineExceededError(
        absl::StrCat("no arena is ready: ", stats_.leased, " of ", arenas_.size(),
                     " are leased or held by a tensor, and the rest have work queued"));
  }
  return absl::DeadlineExceededError(
      absl::StrCat("no arena has ", request.bytes, " bytes ready: ", stats_.leased, " leases hold ",
                   stats_.leased_bytes, " of ", arena_bytes(), " bytes, and ", waiters_.size(),
                   " requests are waiting"));
}

absl::StatusOr<LeaseQueue::Extent*> LeaseQueue::take(Request request, MakeRoom make_room) {
  MEMPLAN_RETURN_IF_ERROR(check_not_inherited_in_use());
  MEMPLAN_ASSIGN_OR_RETURN(request.stream_id, source_.backend->identify(request.stream));
  ++users_;
  absl::Cleanup leave = [&] { --users_; };
  const std::stop_callback wake_all(request.limit.stop, [&] {
    const std::scoped_lock lock(mutex_);
    for (std::condition_variable& waiter : waiters_) waiter.notify_one();
  });
  std::unique_lock lock(mutex_);
  Extent* extent = waiters_.empty() ? try_take(request, make_room) : nullptr;
  if (extent == nullptr) extent = take_after_waiting(request, make_room, lock);
  if (extent == nullptr) return give_up(request);
  std::move(leave).Cancel();
  ++stats_.acquisitions;
  stats_.peak_leased = std::max(stats_.peak_leased, stats_.leased);
  stats_.peak_leased_bytes = std::max(stats_.peak_leased_bytes, stats_.leased_bytes);
  return extent;
}

LeaseQueue::Leased LeaseQueue::leased(Extent* extent) {
  std::byte* start = arenas_[extent->arena].memory->data() + extent->offset;
  return {StorageRef(extent), absl::MakeSpan(start, extent->bytes), extent->arena};
}

absl::StatusOr<LeaseQueue::Leased> LeaseQueue::acquire(const Request& request) {
  MEMPLAN_ASSIGN_OR_RETURN(Extent * extent, take(request, [](const Request&) { return nullptr; }));
  return leased(extent);
}

Bytes LeaseQueue::arena_bytes() const {
  Bytes bytes = 0;
  for (const Arena& arena : arenas_) bytes += arena.bytes();
  return bytes;
}

ArenaSetStats LeaseQueue::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

}  // namespace memplan::internal
