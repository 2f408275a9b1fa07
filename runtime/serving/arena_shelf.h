#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>

#include <memplan/arena_set.h>

#include "runtime/device/allocation.h"

namespace memplan::internal {

// A fixed number of arenas, lent out one holder at a time. Thread-safe.
class ArenaShelf : public std::enable_shared_from_this<ArenaShelf> {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  struct Loan {
    StorageRef storage;
    absl::Span<std::byte> block;
    int index = 0;
  };

  ArenaShelf(Allocation::Source source, int count);
  ArenaShelf(const ArenaShelf&) = delete;
  ArenaShelf& operator=(const ArenaShelf&) = delete;
  ~ArenaShelf();

  // An arena smaller than `bytes` is replaced first.
  absl::StatusOr<Loan> borrow(Bytes bytes, Deadline deadline, Stream stream);
  absl::Status allocate_all(Bytes bytes);
  // Says that the loan's work is on `stream`, not the stream it was borrowed on.
  static void move_to_stream(const StorageRef& storage, Stream stream);

  ArenaSetStats stats() const;
  Bytes held_bytes() const;

 private:
  struct Arena final : Storage {
    Device device() const override;
    absl::Status hold_until_done(Stream stream) override;
    void on_last_release() noexcept override;

    std::unique_ptr<Allocation> memory;
    std::shared_ptr<ArenaShelf> shelf;  // Set while lent.
    Stream stream = nullptr;
    StreamId stream_id;
    Fences fences;
    int index = 0;
  };

  Arena* find_ready();
  bool has_returned_arena() const;
  std::shared_ptr<Fence> fence_that_needs_waiting() const;
  absl::StatusOr<Arena*> wait_for_arena(Deadline deadline, bool may_synchronize);
  void wait_for_change(std::unique_lock<std::mutex>& lock, Deadline deadline, bool is_first,
                       bool may_synchronize);
  absl::Status grow(Arena& arena, Bytes bytes);

  const Allocation::Source source_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Arena> arenas_;
  std::list<int> queue_;  // One entry for each waiting thread.
  ArenaSetStats stats_;
  Bytes held_bytes_ = 0;
};

}  // namespace memplan::internal
