#pragma once

#include <string>

#include <memplan/schema.h>

namespace memplan::report {

inline constexpr std::int64_t kExampleSize = 1000;

// The top of a data dim's range tells nothing, so a stage is shown with those dims at that size.
// Nothing if it is invalid there.
std::optional<DeviceResolvedMemSchema> plan_to_show(const Stage& stage);

// A profile's instructions as an outline, with a line or two for each stage. Empty without stages.
std::string stages_text(const Profile& profile);

}  // namespace memplan::report
