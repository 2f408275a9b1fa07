#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <memplan/arena_set.h>

#include "runtime/device/allocation.h"
#include "runtime/device/fork.h"

namespace memplan::internal {

// A fixed number of arenas, lent out whole or in parts, strictly in order of arrival. Bytes are
// lent again only once the work queued on them has run. Thread-safe.
class ArenaShelf final : public Cache, public std::enable_shared_from_this<ArenaShelf> {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  struct Loan {
    StorageRef storage;
    absl::Span<std::byte> block;
    int index = 0;
  };

  ArenaShelf(Allocation::Source source, int count);
  ~ArenaShelf() override;

  absl::StatusOr<Loan> borrow(Bytes bytes, const WaitLimit& limit,
                              Stream stream);  // A whole arena.
  // The first gap that holds `bytes`, which must be no more than reserve() was given.
  absl::StatusOr<Loan> borrow_part(Bytes bytes, const WaitLimit& limit, Stream stream);
  // The same for any size: if there is no such gap, an idle arena is replaced by a larger one.
  absl::StatusOr<Loan> borrow_growing(Bytes bytes, Deadline deadline, Stream stream);
  // Replaces each idle arena that is smaller.
  absl::Status reserve(Bytes bytes);
  // Says that the loan may be held for ever. Its arena is then replaced instead of waited for.
  void write_off(const StorageRef& storage);
  // Says that the loan's work is on `stream`, not the stream it was borrowed on.
  static void move_to_stream(const StorageRef& storage, Stream stream);

  ArenaSetStats stats() const;
  Bytes held_bytes() const;

  // For a shelf that grows, and has been added to a budget.
  Bytes release_idle(bool may_wait) override;
  Bytes cached_bytes() const override;

 private:
  // Bytes that are lent, or that were and may still have work queued.
  struct Extent final : Storage {
    Device device() const override;
    absl::Status hold_until_done(Stream stream) override;
    void on_last_release() noexcept override;
    bool is_returned() const { return shelf == nullptr; }

    std::shared_ptr<ArenaShelf> shelf;  // Set while lent.
    int arena = 0;
    Bytes offset = 0;
    Bytes bytes = 0;
    bool is_whole = false;
    bool is_written_off = false;
    Stream stream = nullptr;
    StreamId stream_id;
    Fences fences;
  };
  struct Arena {
    std::unique_ptr<Allocation> memory;
    std::list<Extent> extents;  // By offset.

    Bytes bytes() const { return memory != nullptr ? memory->bytes() : 0; }
  };
  struct Request {
    Bytes bytes = 0;
    bool is_whole = false;
    WaitLimit limit;
    Stream stream = nullptr;
    StreamId stream_id;
    bool may_grow = false;
  };

  absl::Status check_not_inherited_in_use();
  absl::StatusOr<Extent*> take(Request request);
  Extent* try_take(const Request& request);
  Extent* take_idle_arena(const Request& request);
  Extent* lend(int index, std::list<Extent>::iterator above, Bytes offset, const Request& request);
  Loan loan_of(Extent* extent);
  Extent* take_after_waiting(const Request& request, std::unique_lock<std::mutex>& lock);
  void reclaim(Arena& arena);
  void watch_device(const Request& request, std::unique_lock<std::mutex>& lock);
  const Extent* find_returned(bool (*matches)(const Extent&)) const;
  void wake_first();
  absl::Status grow(Extent& whole, Bytes bytes);

  const Allocation::Source source_;
  mutable std::mutex mutex_;
  std::vector<Arena> arenas_;
  std::list<Arena> replaced_;                 // Until the loans that were written off come back.
  std::list<Extent> spare_extents_;           // So that a warm shelf makes no host allocation.
  std::list<std::condition_variable> queue_;  // One for each waiting thread, so that one is woken.
  ArenaSetStats stats_;
  Bytes held_bytes_ = 0;
  std::atomic<int> users_ = 0;  // Loans, and threads that are asking for one.
  std::atomic<int> generation_ = fork_generation();
};

}  // namespace memplan::internal
