#pragma once

#include <memplan/schema.h>

namespace memplan {

// Checks each stage's plan, every index, and that the blocks form a tree.
absl::Status validate_stages(const DeviceResolvedMemSchema& schema, const Profile& profile);

}  // namespace memplan
