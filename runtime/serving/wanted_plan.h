#pragma once

#include <memplan/device.h>

#include "runtime/serving/cache/messages.h"

namespace memplan::serving {

// A request that a plan is wanted for, which outlasts its caller's memory.
struct WantedPlan {
  // Its values are kept only if they are few, since only a cheap request is compared on.
  static absl::StatusOr<WantedPlan> of(absl::Span<const NamedValue> request, const Device& device);
  static WantedPlan of_shapes(absl::Span<const NamedValue> request);

  void add_to(message::JobT& job) const;

  Shapes shapes;
  std::vector<NamedValue> inputs = {};  // Without values, they are good only for choosing a plan.
  bool has_values = false;
  Bytes bytes = 0;
};

}  // namespace memplan::serving
