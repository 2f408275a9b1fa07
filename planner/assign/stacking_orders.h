#pragma once

#include <absl/status/status.h>

#include <memplan/schema.h>

namespace memplan {

// Gives a complete profile further orders of its stack, where its own is too high at some sizes.
absl::Status add_stacking_orders(const DeviceResolvedMemSchema& schema, Profile& profile);

}  // namespace memplan
