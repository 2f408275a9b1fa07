#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include <absl/functional/function_ref.h>

#include <memplan/arena_set.h>

#include "runtime/device/allocation.h"
#include "runtime/device/fork.h"

namespace memplan::internal {

// Leases arenas, whole or in parts, strictly in order of arrival. Thread-safe. It allocates no
// arena itself; GrowingQueue does that.
class LeaseQueue : public std::enable_shared_from_this<LeaseQueue> {
 public:
  struct Request {
    Bytes bytes = 0;
    bool is_whole = false;  // No other lease may share its arena.
    WaitLimit limit;
    Stream stream = nullptr;
    StreamId stream_id;  // The queue fills this in.
  };
  struct Leased {
    StorageRef storage;
    absl::Span<std::byte> block;
    int arena = 0;
  };

  // An arena may be null, and is then passed over.
  LeaseQueue(Allocation::Source source, std::vector<std::unique_ptr<Allocation>> arenas);
  LeaseQueue(const LeaseQueue&) = delete;
  LeaseQueue& operator=(const LeaseQueue&) = delete;
  virtual ~LeaseQueue();

  absl::StatusOr<Leased> acquire(const Request& request);
  // Says that the lease's work is on `stream`, not the stream it was acquired on.
  static void move_to_stream(const StorageRef& storage, Stream stream);
  ArenaSetStats stats() const;

 protected:
  // Bytes that are leased, or that were and may still have work queued.
  struct Extent final : Storage {
    Device device() const override;
    absl::Status hold_until_done(Stream stream) override;
    void on_last_release() noexcept override;
    bool is_returned() const { return queue == nullptr; }

    std::shared_ptr<LeaseQueue> queue;  // Set while it is leased.
    int arena = 0;
    Bytes offset = 0;
    Bytes bytes = 0;
    bool is_whole = false;
    bool is_written_off = false;  // Nobody should wait for it.
    Stream stream = nullptr;
    StreamId stream_id;
    Fences fences;
  };
  struct Arena {
    std::unique_ptr<Allocation> memory;
    std::list<Extent> extents;  // By offset.
    // One thread is replacing `memory` outside the lock, so no other may look at it.
    bool is_being_replaced = false;
    bool was_leased_whole = false;  // Then captured graphs may count on its address.

    Bytes bytes() const { return is_being_replaced || memory == nullptr ? 0 : memory->bytes(); }
  };

  // Called under the lock, for the first in the queue, if no arena has room. Null makes it wait.
  using MakeRoom = absl::FunctionRef<Extent*(const Request&)>;
  absl::StatusOr<Extent*> take(Request request, MakeRoom make_room);
  Leased leased(Extent* extent);
  static void retire(Arena& arena);

  // These need the lock. The first is called as a lease begins, and as it ends.
  virtual void note_use(const Extent& /*extent*/) {}
  Extent* lease(int arena, std::list<Extent>::iterator above, Bytes offset, const Request& request);
  void reclaim(Arena& arena);
  void wake_first();
  Bytes arena_bytes() const;

  const Allocation::Source source_;
  mutable std::mutex mutex_;
  std::vector<Arena> arenas_;

 private:
  absl::Status check_not_inherited_in_use();
  Extent* try_take(const Request& request, MakeRoom make_room);
  Extent* take_after_waiting(const Request& request, MakeRoom make_room,
                             std::unique_lock<std::mutex>& lock);
  void watch_device(const Request& request, std::unique_lock<std::mutex>& lock);
  const Extent* find_returned(bool (*matches)(const Extent&)) const;
  absl::Status give_up(const Request& request);

  std::list<Extent> spare_extents_;             // So that a warm queue makes no host allocation.
  std::list<std::condition_variable> waiters_;  // One for each thread, so that only one is woken.
  ArenaSetStats stats_;
  std::atomic<int> users_ = 0;  // Leases, and threads that are asking for one.
  std::atomic<int> generation_ = fork_generation();
};

}  // namespace memplan::internal
