#pragma once

#include <memplan/device.h>
#include <memplan/schema.h>

namespace memplan::session {

// Whether a session on that device runs the plan in its stages. It does not if they could change a
// result.
bool runs_in_stages(const DeviceResolvedMemSchema& plan, const Device& device);

}  // namespace memplan::session
