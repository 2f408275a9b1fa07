// How weights count under the budgets that cover them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <memplan/device.h>

namespace memplan {

// Weights that a budget may take back when it is full, once its caches have nothing idle.
class Evictable {
 public:
  Evictable() = default;
  Evictable(const Evictable&) = delete;
  Evictable& operator=(const Evictable&) = delete;
  virtual ~Evictable() = default;

  // How far off their next use is likely to be. The furthest go first.
  virtual std::int64_t distance() const = 0;
  // Drops their charges, unless they are in use. Returns whether it has. It takes no lock that an
  // allocating thread may hold.
  virtual bool evict() = 0;
};

// Those that cover weights, of the budget and its parents.
std::vector<MemoryBudget> budgets_for_weights(const std::optional<MemoryBudget>& budget);

// Bytes that count under one budget while this lives. They are not charged to its parent, since
// several of its children may share them.
class WeightCharge {
 public:
  static absl::StatusOr<std::unique_ptr<WeightCharge>> take(
      const MemoryBudget& budget, Bytes bytes, const std::weak_ptr<Evictable>& owner = {});
  WeightCharge(const WeightCharge&) = delete;
  WeightCharge& operator=(const WeightCharge&) = delete;
  ~WeightCharge();

  const MemoryBudget budget;

 private:
  WeightCharge(MemoryBudget own, Bytes bytes) : budget(std::move(own)), bytes_(bytes) {}

  const Bytes bytes_;
};

}  // namespace memplan
