#pragma once

#include <functional>

#include <memplan/schema.h>

namespace memplan {

struct StreamingRules {
  bool is_run_in_stages = true;  // If the plan has any.
  // Whether an operator's kernels must have their weights for good.
  std::function<bool(const std::string& op)> keeps_weights = [](const std::string&) {
    return false;
  };
};

// The plan with so many weights streamed that it holds at most `room` for them, or else as little
// as it can. `plan` must stream none.
absl::StatusOr<DeviceResolvedMemSchema> stream_weights(DeviceResolvedMemSchema plan, Bytes room,
                                                       const StreamingRules& rules = {});

}  // namespace memplan
