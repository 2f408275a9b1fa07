#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <memplan/device_stream.h>

#include "planner/model/model.h"

namespace memplan::running {

// Ends the runs on made-up inputs that a model's Loop might never leave, as one that adds a stride
// of 0 until it reaches an end.
class LoopWatchdog {
 public:
  explicit LoopWatchdog(const Model& model);

  // `run` must stop at the limit that it is given. DeadlineExceeded if it had to, and from then on
  // at once, so that all the runs of one command wait only that long.
  absl::Status watch(absl::FunctionRef<absl::Status(const WaitLimit&)> run);
  bool has_ended_a_run() const { return has_ended_a_run_; }

 private:
  bool is_needed_;
  bool has_ended_a_run_ = false;
};

}  // namespace memplan::running
