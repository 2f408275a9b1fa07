#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/device/fork.h"

namespace memplan::internal {

// For critical sections that last nanoseconds. Unlocking is a plain store, where a mutex needs a
// second atomic exchange that would double the cost of a warm allocation. Of the threads that find
// it locked, one polls, and the rest sleep in order of arrival, so that none starves.
class SpinLock {
 public:
  void lock() {
    if (!try_lock()) [[unlikely]]
      wait_and_lock();
  }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  struct Waiter {
    std::condition_variable is_first;
    Waiter* next = nullptr;
  };

  bool try_lock() { return !is_locked_.exchange(true, std::memory_order_acquire); }

  [[gnu::noinline]] void wait_and_lock() {
    Waiter self;
    wait_until_first(self);
    poll();
    leave_queue();
  }

  void wait_until_first(Waiter& self) {
    std::unique_lock lock(queue_mutex_);
    if (first_ == nullptr) {
      first_ = &self;
    } else {
      last_->next = &self;
    }
    last_ = &self;
    self.is_first.wait(lock, [&] { return first_ == &self; });
  }

  // Backing off lets the owner keep the cache lines for many operations in a row.
  void poll() {
    constexpr int kMostYields = 64;
    for (int yields = 8;; yields = std::min(2 * yields, kMostYields)) {
      for (int i = 0; i < yields; ++i) std::this_thread::yield();
      if (!is_locked_.load(std::memory_order_relaxed) && try_lock()) return;
    }
  }

  void leave_queue() {
    const std::scoped_lock lock(queue_mutex_);
    first_ = first_->next;
    if (first_ != nullptr) first_->is_first.notify_one();
  }

  std::atomic<bool> is_locked_ = false;
  std::mutex queue_mutex_;
  Waiter* first_ = nullptr;
  Waiter* last_ = nullptr;  // Stale while there is no first.
};

// A mutex if its holders may block, as in a CUDA call, and otherwise a spin lock.
class PoolLock final : public ForkSafeLock {
 public:
  explicit PoolLock(bool holders_may_block) : holders_may_block_(holders_may_block) { enlist(); }
  ~PoolLock() { delist(); }

  void lock() { holders_may_block_ ? mutex_.lock() : spin_lock_.lock(); }
  void unlock() { holders_may_block_ ? mutex_.unlock() : spin_lock_.unlock(); }

  void lock_for_fork() override { lock(); }
  // The threads that were waiting, of which one may have held the queue, are not in the child.
  void unlock_after_fork(bool is_child) override {
    unlock();
    if (is_child) std::construct_at(&spin_lock_);
  }

 private:
  const bool holders_may_block_;
  SpinLock spin_lock_;
  std::mutex mutex_;
};

}  // namespace memplan::internal
