#include <memplan/weight_budget.h>

#include "runtime/device/budget.h"
#include "schema/base/errors.h"

namespace memplan {

std::vector<MemoryBudget> budgets_for_weights(const std::optional<MemoryBudget>& budget) {
  std::vector<MemoryBudget> covering;
  for (auto account = internal::account_of(budget); account != nullptr;
       account = account->parent()) {
    if (account->covers_weights()) covering.emplace_back(account);
  }
  return covering;
}

absl::StatusOr<std::unique_ptr<WeightCharge>> WeightCharge::take(
    const MemoryBudget& budget, Bytes bytes, const std::weak_ptr<Evictable>& owner) {
  internal::Budget& account = *budget.account();
  MEMPLAN_RETURN_IF_ERROR(account.making_room(bytes, [&] {
    return account.try_charge_alone(bytes) ? absl::OkStatus() : account.exhausted(bytes);
  }));
  std::unique_ptr<WeightCharge> charge(new WeightCharge(budget, bytes));
  account.add_evictable(charge.get(), owner);
  return charge;
}

WeightCharge::~WeightCharge() { budget.account()->refund_alone(this, bytes_); }

}  // namespace memplan
