#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "runtime/device/fork.h"

namespace memplan::internal {

// A mutex if its holders may block, as in a CUDA call. Otherwise critical sections last
// nanoseconds, and unlocking is a plain store, where a mutex needs a second atomic exchange that
// would double the cost of a warm allocation.
class PoolLock final : public ForkSafeLock {
 public:
  explicit PoolLock(bool holders_may_block) : holders_may_block_(holders_may_block) { enlist(); }
  ~PoolLock() { delist(); }

  void lock() {
    if (holders_may_block_) return mutex_.lock();
    if (is_locked_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      wait_and_lock();
  }

  void unlock() {
    if (holders_may_block_) return mutex_.unlock();
    is_locked_.store(false, std::memory_order_release);
  }

  void lock_for_fork() override { lock(); }
  // The threads that were waiting, of which one may have held the queue, are not in the child.
  void unlock_after_fork(bool is_child) override {
    unlock();
    if (!is_child) return;
    std::construct_at(&mutex_);
    first_ = nullptr;
    last_ = nullptr;
  }

 private:
  struct Waiter {
    std::condition_variable is_first;
    Waiter* next = nullptr;
  };

  // The first waiter polls, and the rest sleep in order of arrival, so that none starves.
  [[gnu::noinline]] void wait_and_lock() {
    Waiter self;
    std::unique_lock queue(mutex_);
    (first_ == nullptr ? first_ : last_->next) = &self;
    last_ = &self;
    self.is_first.wait(queue, [&] { return first_ == &self; });
    queue.unlock();
    poll();
    queue.lock();
    first_ = self.next;
    if (first_ != nullptr) {
      first_->is_first.notify_one();
    } else {
      last_ = nullptr;
    }
  }

  // Backing off lets the owner keep the cache lines for many operations in a row.
  void poll() {
    constexpr int kMostYields = 64;
    for (int yields = 8;; yields = std::min(2 * yields, kMostYields)) {
      for (int i = 0; i < yields; ++i) std::this_thread::yield();
      if (!is_locked_.load(std::memory_order_relaxed) &&
          !is_locked_.exchange(true, std::memory_order_acquire))
        return;
    }
  }

  const bool holders_may_block_;
  std::atomic<bool> is_locked_ = false;
  std::mutex mutex_;  // The lock itself, or else that of the queue.
  Waiter* first_ = nullptr;
  Waiter* last_ = nullptr;
};

}  // namespace memplan::internal
