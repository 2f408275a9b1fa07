#pragma once

#include <memory>

#include <absl/functional/function_ref.h>

#include <memplan/device_stream.h>
#include <memplan/session_value.h>

namespace memplan::session {

// The runs of all sessions under one budget.
class AdmissionQueue;
std::shared_ptr<AdmissionQueue> queue_of(const MemoryBudget& budget);

// Calls `run` in its turn, and again alone if it finds the budget full.
using Outputs = absl::StatusOr<std::vector<SessionValue>>;
Outputs run_when_admitted(const std::shared_ptr<AdmissionQueue>& queue, const WaitLimit& limit,
                          absl::FunctionRef<Outputs()> run);

}  // namespace memplan::session
