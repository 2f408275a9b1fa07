#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include <absl/status/status.h>

#include <memplan/weight_budget.h>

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
  struct Traits {
    bool is_soft = false;
    bool covers_weights = false;
  };

  explicit Budget(Bytes limit, std::shared_ptr<Budget> parent = nullptr)
      : Budget(limit, std::move(parent), Traits()) {}
  Budget(Bytes limit, std::shared_ptr<Budget> parent, Traits traits)
      : limit_(limit), parent_(std::move(parent)), traits_(traits) {}

  bool is_soft() const { return traits_.is_soft; }
  bool covers_weights() const { return traits_.covers_weights; }
  const std::shared_ptr<Budget>& parent() const { return parent_; }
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
  // These three serve WeightCharge.
  bool try_charge_alone(Bytes bytes);
  void add_evictable(const WeightCharge* charge, const std::weak_ptr<Evictable>& owner);
  void refund_alone(const WeightCharge* charge, Bytes bytes);

  // Calls `take`, which charges `bytes`. While memory is short, caches give up what is idle, then
  // idle weights go one block at a time, and it is called again. Not under a cache's lock.
  absl::Status making_room(Bytes bytes, absl::FunctionRef<absl::Status()> take);

  void add_cache(const std::weak_ptr<Cache>& cache);
  absl::Status exhausted(Bytes asked);
  Budget& root() { return parent_ ? parent_->root() : *this; }

 private:
  std::vector<std::shared_ptr<Cache>> caches();
  bool evict_for(Bytes bytes);

  const Bytes limit_;
  const std::shared_ptr<Budget> parent_;
  const Traits traits_;
  std::atomic<Bytes> held_ = 0;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Cache>> caches_;
  std::vector<std::pair<const WeightCharge*, std::weak_ptr<Evictable>>> evictables_;
};

inline std::shared_ptr<Budget> account_of(const std::optional<MemoryBudget>& budget) {
  return budget ? budget->account() : nullptr;
}

}  // namespace memplan::internal
