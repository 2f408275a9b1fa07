#include "runtime/device/budget.h"

#include <memplan/soft_budget.h>

#include <absl/strings/str_cat.h>

namespace memplan {

MemoryBudget::MemoryBudget(Bytes limit_bytes)
    : budget_(std::make_shared<internal::Budget>(limit_bytes)) {}
Bytes MemoryBudget::limit_bytes() const { return budget_->limit(); }
Bytes MemoryBudget::held_bytes() const { return budget_->held(); }

namespace {
thread_local int overdrafts = 0;
}

Overdraft::Overdraft() { ++overdrafts; }
Overdraft::~Overdraft() { --overdrafts; }

MemoryBudget soft_budget(Bytes limit, const std::optional<MemoryBudget>& parent) {
  return MemoryBudget(
      std::make_shared<internal::Budget>(limit, internal::account_of(parent), /*is_soft=*/true));
}

bool is_soft(const MemoryBudget& budget) { return budget.account()->is_soft(); }
const void* root_of(const MemoryBudget& budget) { return &budget.account()->root(); }
void credit(const MemoryBudget& budget, Bytes bytes) { budget.account()->refund(bytes); }

namespace internal {

Budget* Budget::try_charge(Bytes bytes) {
  Bytes held = held_;
  do {
    if (held + bytes > limit_ && !(is_soft_ && overdrafts > 0)) return this;
  } while (!held_.compare_exchange_weak(held, held + bytes));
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

void Budget::release_idle(bool may_wait) {
  for (const auto& cache : caches()) cache->release_idle(may_wait);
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
