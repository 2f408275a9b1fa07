#pragma once

#include <vector>

#include <memplan/schema.h>

namespace memplan::internal {

// For each pair of the state, the axes that may be its batch, as far as the plan tells.
std::vector<std::vector<std::size_t>> possible_batch_axes(const DeviceResolvedMemSchema& schema);

}  // namespace memplan::internal
