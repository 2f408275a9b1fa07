#pragma once

#include <algorithm>
#include <atomic>
#include <thread>

namespace memplan::internal {

// For critical sections of nanoseconds. Unlocking is a plain store, where std::mutex and
// absl::Mutex need a second atomic exchange, which would double the cost of a warm allocation.
class SpinLock {
 public:
  void lock() {
    if (is_locked_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      wait_and_lock();
  }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

 private:
  // Backing off lets the owner keep the cache lines for many operations in a row.
  [[gnu::noinline]] void wait_and_lock() {
    constexpr int kMostYields = 64;
    for (int yields = 8;; yields = std::min(2 * yields, kMostYields)) {
      for (int i = 0; i < yields; ++i) std::this_thread::yield();
      if (!is_locked_.load(std::memory_order_relaxed) &&
          !is_locked_.exchange(true, std::memory_order_acquire))
        return;
    }
  }

  std::atomic<bool> is_locked_ = false;
};

}  // namespace memplan::internal
