#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include <absl/status/status.h>

#include <memplan/device.h>

namespace memplan::internal {

// Memory that is held but idle, and can be given up when a budget runs short.
class Cache {
 public:
  Cache() = default;
  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;
  virtual ~Cache() = default;

  // Returns the bytes given back to the device. With `may_wait`, waits for queued work first.
  virtual Bytes release_idle(bool may_wait) = 0;
  virtual Bytes cached_bytes() const = 0;
  // Once a period; see idle_memory.h. False if it need not be called again.
  virtual bool give_back_unused() = 0;
};

// What is charged to a budget is charged to its parent too. Thread-safe.
class Budget {
 public:
  explicit Budget(Bytes limit, std::shared_ptr<Budget> parent = nullptr, bool is_soft = false)
      : limit_(limit), parent_(std::move(parent)), is_soft_(is_soft) {}

  bool is_soft() const { return is_soft_; }

  Bytes limit() const { return limit_; }
  Bytes tightest_limit() const {
    return parent_ ? std::min(limit_, parent_->tightest_limit()) : limit_;
  }
  Bytes held() const { return held_; }
  double largest_share_used() const {
    const double own = static_cast<double>(held_) / static_cast<double>(std::max<Bytes>(limit_, 1));
    return parent_ ? std::max(own, parent_->largest_share_used()) : own;
  }

  // Null on success, and otherwise the budget that lacks room.
  Budget* try_charge(Bytes bytes);
  void refund(Bytes bytes);

  void add_cache(const std::weak_ptr<Cache>& cache);
  // Must not be called under a cache's lock.
  void release_idle(bool may_wait);
  absl::Status exhausted(Bytes asked);
  Budget& root() { return parent_ ? parent_->root() : *this; }

 private:
  std::vector<std::shared_ptr<Cache>> caches();

  const Bytes limit_;
  const std::shared_ptr<Budget> parent_;
  const bool is_soft_;
  std::atomic<Bytes> held_ = 0;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Cache>> caches_;
};

inline std::shared_ptr<Budget> account_of(const std::optional<MemoryBudget>& budget) {
  return budget ? budget->account() : nullptr;
}

}  // namespace memplan::internal
