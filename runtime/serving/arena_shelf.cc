#include "runtime/serving/arena_shelf.h"

#include "runtime/access.h"
#include "schema/base/errors.h"

namespace memplan::internal {
namespace {

using Clock = std::chrono::steady_clock;

// An event cannot wake a condition variable, and waiting on one would ignore the others.
constexpr std::chrono::microseconds kPollInterval(50);

}  // namespace

Device ArenaShelf::Arena::device() const { return Access::device(shelf->source_.backend); }

absl::Status ArenaShelf::Arena::hold_until_done(Stream stream) {
  return without_exceptions([&] {
    std::shared_ptr<Fence> fence = shelf->source_.backend->mark(stream, std::nullopt).fence;
    const std::scoped_lock lock(shelf->mutex_);
    all_passed(fences);
    add_fence(fences, std::move(fence));
    return absl::OkStatus();
  });
}

// Marked only now, since a tensor kept past the release may have been given more work.
void ArenaShelf::Arena::on_last_release() noexcept {
  std::shared_ptr<Fence> fence = shelf->source_.backend->mark(stream, stream_id).fence;
  const std::shared_ptr<ArenaShelf> owner = shelf;
  const std::scoped_lock lock(owner->mutex_);
  add_fence(fences, std::move(fence));
  shelf.reset();
  --owner->stats_.leased;
  owner->changed_.notify_all();
}

ArenaShelf::ArenaShelf(Allocation::Source source, int count) : source_(std::move(source)) {
  for (int index = 0; index < count; ++index) arenas_.emplace_back().index = index;
}

ArenaShelf::~ArenaShelf() {
  for (Arena& arena : arenas_) Allocation::retire(std::move(arena.memory), std::move(arena.fences));
}

void ArenaShelf::move_to_stream(const StorageRef& storage, Stream stream) {
  auto& arena = static_cast<Arena&>(*storage.get());
  const StreamId id = arena.shelf->source_.backend->identify(stream).value_or(std::nullopt);
  const std::scoped_lock lock(arena.shelf->mutex_);
  arena.stream = stream;
  arena.stream_id = id;
}

ArenaShelf::Arena* ArenaShelf::find_ready() {
  for (Arena& arena : arenas_) {
    if (arena.shelf == nullptr && all_passed(arena.fences)) return &arena;
  }
  return nullptr;
}

bool ArenaShelf::has_returned_arena() const {
  return std::ranges::any_of(arenas_, [](const Arena& arena) { return arena.shelf == nullptr; });
}

std::shared_ptr<Fence> ArenaShelf::fence_that_needs_waiting() const {
  for (const Arena& arena : arenas_) {
    if (arena.shelf != nullptr) continue;
    const auto found = std::ranges::find_if(arena.fences, &Fence::needs_wait);
    if (found != arena.fences.end()) return *found;
  }
  return nullptr;
}

// Only the first in the queue watches the device; the others sleep until they are woken.
void ArenaShelf::wait_for_change(std::unique_lock<std::mutex>& lock, Deadline deadline,
                                 bool is_first, bool may_synchronize) {
  if (is_first && has_returned_arena()) {
    deadline = std::min(deadline, Clock::now() + kPollInterval);
    const std::shared_ptr<Fence> fence = may_synchronize ? fence_that_needs_waiting() : nullptr;
    if (fence != nullptr) {
      lock.unlock();
      const bool has_passed = fence->wait();
      lock.lock();
      if (has_passed) return;
    }
  }
  if (deadline == Deadline::max()) return changed_.wait(lock);
  changed_.wait_until(lock, deadline);
}

absl::StatusOr<ArenaShelf::Arena*> ArenaShelf::wait_for_arena(Deadline deadline,
                                                              bool may_synchronize) {
  std::unique_lock lock(mutex_);
  Arena* arena = queue_.empty() ? find_ready() : nullptr;
  if (arena == nullptr) {
    ++stats_.waits;
    const Clock::time_point start = Clock::now();
    const auto place = queue_.insert(queue_.end(), 0);
    while (arena == nullptr && Clock::now() < deadline) {
      wait_for_change(lock, deadline, place == queue_.begin(), may_synchronize);
      if (place == queue_.begin()) arena = find_ready();
    }
    queue_.erase(place);
    changed_.notify_all();
    stats_.time_waited += Clock::now() - start;
  }
  if (arena == nullptr) {
    ++stats_.timeouts;
    return absl::DeadlineExceededError(
        absl::StrCat("no arena is ready: ", stats_.leased, " of ", arenas_.size(),
                     " are leased or held by a tensor, and the rest have work queued"));
  }
  arena->shelf = shared_from_this();
  ++stats_.acquisitions;
  ++stats_.leased;
  stats_.peak_leased = std::max(stats_.peak_leased, stats_.leased);
  return arena;
}

absl::Status ArenaShelf::grow(Arena& arena, Bytes bytes) {
  const Bytes before = arena.memory ? arena.memory->bytes() : 0;
  if (arena.memory && before >= bytes) return absl::OkStatus();
  arena.memory.reset();
  auto memory = Allocation::create(source_, bytes, Allocation::OnShortage::kReleaseIdleMemory);
  if (memory.ok()) arena.memory.swap(*memory);
  const std::scoped_lock lock(mutex_);
  held_bytes_ += (memory.ok() ? bytes : 0) - before;
  return memory.status();
}

absl::Status ArenaShelf::allocate_all(Bytes bytes) {
  for (Arena& arena : arenas_) MEMPLAN_RETURN_IF_ERROR(grow(arena, bytes));
  return absl::OkStatus();
}

absl::StatusOr<ArenaShelf::Loan> ArenaShelf::borrow(Bytes bytes, Deadline deadline, Stream stream) {
  MEMPLAN_ASSIGN_OR_RETURN(const StreamId id, source_.backend->identify(stream));
  MEMPLAN_ASSIGN_OR_RETURN(Arena * arena,
                           wait_for_arena(deadline, /*may_synchronize=*/id.has_value()));
  arena->stream = stream;
  arena->stream_id = id;
  StorageRef storage(arena);
  MEMPLAN_RETURN_IF_ERROR(grow(*arena, bytes));
  return Loan{std::move(storage), absl::MakeSpan(arena->memory->data(), arena->memory->bytes()),
              arena->index};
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
