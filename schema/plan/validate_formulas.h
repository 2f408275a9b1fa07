#pragma once

#include <memplan/schema.h>

namespace memplan {

// For a profile that is otherwise valid. Once this passes, no size in the profile makes a formula
// overflow or divide by zero, and resolving keeps apart whatever the profile's lifetimes do.
absl::Status validate_formulas(const DeviceResolvedMemSchema& schema, const Profile& profile);

}  // namespace memplan
