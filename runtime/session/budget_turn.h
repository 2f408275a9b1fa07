#pragma once

#include <chrono>
#include <memory>

#include <absl/status/status.h>

#include <memplan/device_stream.h>

namespace memplan::session {

// The runs of all sessions under one budget. They go side by side, until one asks to go alone.
class BudgetTurns;
std::shared_ptr<BudgetTurns> turns_under(const MemoryBudget& budget);

// One run's place among those.
class BudgetTurn {
 public:
  explicit BudgetTurn(BudgetTurns& turns) : turns_(turns) {}
  BudgetTurn(const BudgetTurn&) = delete;
  BudgetTurn& operator=(const BudgetTurn&) = delete;
  ~BudgetTurn() { leave(); }

  // Each gives up the place that it had. No run starts while another waits to go alone.
  absl::Status go_with_others(const WaitLimit& limit);
  absl::Status go_alone(const WaitLimit& limit);

  // Whether another thread runs, or has run so lately that it may be about to drop its outputs.
  bool has_company() const;

 private:
  enum class Place : std::uint8_t { kNone, kWithOthers, kAlone };
  void leave();

  BudgetTurns& turns_;
  Place place_ = Place::kNone;
};

}  // namespace memplan::session
