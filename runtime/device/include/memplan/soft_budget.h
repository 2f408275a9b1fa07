// A budget that makes requests take turns, and yet refuses none: one that does not fit even alone
// may overdraw it.
#pragma once

#include <optional>

#include <memplan/device.h>

namespace memplan {

// It covers weights. What else is charged to it is charged to the parent too.
MemoryBudget soft_budget(Bytes limit, const std::optional<MemoryBudget>& parent);
bool is_soft(const MemoryBudget& budget);
// The same for all budgets that have a parent in common.
const void* root_of(const MemoryBudget& budget);
// For memory that is the caller's for a while. Negative bytes charge it again, beyond any limit.
void credit(const MemoryBudget& budget, Bytes bytes);

// While this lasts, soft budgets refuse its thread nothing.
class Overdraft {
 public:
  Overdraft();
  Overdraft(const Overdraft&) = delete;
  Overdraft& operator=(const Overdraft&) = delete;
  ~Overdraft();
};

}  // namespace memplan
