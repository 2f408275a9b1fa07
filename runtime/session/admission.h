#pragma once

#include <memory>

#include <absl/functional/function_ref.h>

#include <memplan/device_stream.h>
#include <memplan/session_value.h>

#include "runtime/session/ledger.h"

namespace memplan::session {

// That of MEMPLAN_MEMORY on the device, if it is set.
absl::StatusOr<std::optional<MemoryBudget>> process_budget(const Device& device);

class AdmissionQueue;

// A session's way into the one queue of all sessions under its budget. Thread-safe.
class Admission {
 public:
  using Outputs = absl::StatusOr<std::vector<SessionValue>>;

  Admission(std::optional<MemoryBudget> budget, std::shared_ptr<Ledger> ledger);

  // Calls `run` in its turn, and again alone if it finds the budget full. If the budget is a soft
  // one and it `may_overdraw`, there is a last time, with no limit.
  Outputs run(const WaitLimit& limit, bool may_overdraw, absl::FunctionRef<Outputs()> run) const;
  // Calls `work` once, while no request runs alone.
  absl::Status beside_others(absl::FunctionRef<absl::Status()> work) const;

 private:
  std::shared_ptr<AdmissionQueue> queue() const;
  void hand_over(std::vector<SessionValue>& outputs) const;

  const std::optional<MemoryBudget> budget_;
  const std::shared_ptr<AdmissionQueue> queue_;
  const std::shared_ptr<Ledger> ledger_;
};

}  // namespace memplan::session
