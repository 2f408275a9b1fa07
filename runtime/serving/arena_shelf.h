#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <memplan/arena_set.h>

#include "runtime/device/allocation.h"

namespace memplan::internal {

// A fixed number of arenas, lent out whole or in parts, strictly in order of arrival. Bytes are
// lent again only once the work queued on them has run. Thread-safe.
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

  // A whole arena. One smaller than `bytes` is replaced first.
  absl::StatusOr<Loan> borrow(Bytes bytes, Deadline deadline, Stream stream);
  // The first gap that holds `bytes`, which must be no more than allocate_all() was given.
  absl::StatusOr<Loan> borrow_part(Bytes bytes, Deadline deadline, Stream stream);
  absl::Status allocate_all(Bytes bytes);
  // Says that the loan's work is on `stream`, not the stream it was borrowed on.
  static void move_to_stream(const StorageRef& storage, Stream stream);

  ArenaSetStats stats() const;
  Bytes held_bytes() const;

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
    Stream stream = nullptr;
    StreamId stream_id;
    Fences fences;
  };
  struct Arena {
    std::unique_ptr<Allocation> memory;
    std::list<Extent> extents;  // By offset.
  };
  struct Request {
    Bytes bytes = 0;
    bool is_whole = false;
    Deadline deadline;
    Stream stream = nullptr;
    StreamId stream_id;
  };

  absl::StatusOr<Extent*> take(Request request);
  Extent* try_take(const Request& request);
  Extent* take_after_waiting(const Request& request, std::unique_lock<std::mutex>& lock);
  void reclaim(Arena& arena);
  void watch_device(const Request& request, std::unique_lock<std::mutex>& lock);
  const Extent* find_returned(bool (*matches)(const Extent&)) const;
  void wake_first();
  absl::Status grow(Arena& arena, Bytes bytes);

  const Allocation::Source source_;
  mutable std::mutex mutex_;
  std::vector<Arena> arenas_;
  std::list<Extent> spare_extents_;           // So that a warm shelf makes no host allocation.
  std::list<std::condition_variable> queue_;  // One for each waiting thread, so that one is woken.
  ArenaSetStats stats_;
  Bytes held_bytes_ = 0;
};

}  // namespace memplan::internal
