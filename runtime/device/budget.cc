#include "runtime/device/budget.h"

#include <memplan/soft_budget.h>

#include <absl/strings/str_cat.h>

namespace memplan {

MemoryBudget::MemoryBudget(Bytes limit_bytes, bool covers_weights)
    : budget_(std::make_shared<internal::Budget>(
          limit_bytes, nullptr, internal::Budget::Traits{.covers_weights = covers_weights})) {}

bool MemoryBudget::covers_weights() const { return budget_->covers_weights(); }
Bytes MemoryBudget::limit_bytes() const { return budget_->limit(); }
Bytes MemoryBudget::held_bytes() const { return budget_->held(); }

namespace {
thread_local int overdrafts = 0;
}

Overdraft::Overdraft() { ++overdrafts; }
Overdraft::~Overdraft() { --overdrafts; }

MemoryBudget soft_budget(Bytes limit, const std::optional<MemoryBudget>& parent) {
  return MemoryBudget(std::make_shared<internal::Budget>(
      limit, internal::account_of(parent),
      internal::Budget::Traits{.is_soft = true, .covers_weights = true}));
}

bool is_soft(const MemoryBudget& budget) { return budget.account()->is_soft(); }
const void* root_of(const MemoryBudget& budget) { return &budget.account()->root(); }
void credit(const MemoryBudget& budget, Bytes bytes) { budget.account()->refund(bytes); }

namespace internal {

bool Budget::try_charge_alone(Bytes bytes) {
  Bytes held = held_;
  do {
    if (held + bytes > limit_ && !(is_soft() && overdrafts > 0)) return false;
  } while (!held_.compare_exchange_weak(held, held + bytes));
  return true;
}

Budget* Budget::try_charge(Bytes bytes) {
  if (!try_charge_alone(bytes)) return this;
  Budget* full = parent_ ? parent_->try_charge(bytes) : nullptr;
  if (full != nullptr) held_ -= bytes;
  return full;
}

void Budget::refund(Bytes bytes) {
  held_ -= bytes;
  if (parent_) parent_->refund(bytes);
}

void Budget::add_cache(const std::weak_ptr<Cache>& cache) {
  if (parent_) parent_->add_cache(cache);
  const std::scoped_lock lock(mutex_);
  std::erase_if(caches_, [](const auto& other) { return other.expired(); });
  caches_.push_back(cache);
}

std::vector<std::shared_ptr<Cache>> Budget::caches() {
  std::vector<std::shared_ptr<Cache>> alive;
  const std::scoped_lock lock(mutex_);
  for (const auto& cache : caches_) {
    if (auto locked = cache.lock()) alive.push_back(std::move(locked));
  }
  return alive;
}

void Budget::add_evictable(const WeightCharge* charge, const std::weak_ptr<Evictable>& owner) {
  const std::scoped_lock lock(mutex_);
  evictables_.emplace_back(charge, owner);
}

void Budget::refund_alone(const WeightCharge* charge, Bytes bytes) {
  held_ -= bytes;
  const std::scoped_lock lock(mutex_);
  std::erase_if(evictables_, [&](const auto& entry) { return entry.first == charge; });
}

// Only a budget that is full takes weights back, and only if that could be enough.
bool Budget::evict_for(Bytes bytes) {
  if (held_ + bytes <= limit_) return parent_ != nullptr && parent_->evict_for(bytes);
  if (bytes > limit_ && !is_soft()) return false;
  std::vector<std::pair<std::int64_t, std::shared_ptr<Evictable>>> candidates;
  std::unique_lock lock(mutex_);
  for (const auto& [charge, owner] : evictables_) {
    if (auto alive = owner.lock()) candidates.emplace_back(alive->distance(), std::move(alive));
  }
  lock.unlock();
  std::ranges::stable_sort(candidates, std::greater(), [](const auto& own) { return own.first; });
  return std::ranges::any_of(candidates, [](const auto& own) { return own.second->evict(); });
}

absl::Status Budget::making_room(Bytes bytes, absl::FunctionRef<absl::Status()> take) {
  absl::Status status = take();
  for (const bool may_wait : {false, true}) {
    if (!absl::IsResourceExhausted(status)) break;
    for (const auto& cache : root().caches()) cache->release_idle(may_wait);
    status = take();
  }
  while (absl::IsResourceExhausted(status) && evict_for(bytes)) status = take();
  return status;
}

absl::Status Budget::exhausted(Bytes asked) {
  Bytes cached = 0;
  for (const auto& cache : caches()) cached += cache->cached_bytes();
  return absl::ResourceExhaustedError(absl::StrCat("out of memory: ", asked, " bytes asked, ",
                                                   std::max<Bytes>(held() - cached, 0), " in use, ",
                                                   cached, " cached, limit ", limit_));
}

}  // namespace internal
}  // namespace memplan
