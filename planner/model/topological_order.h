#pragma once

#include <cstdint>
#include <vector>

namespace memplan {

// Orders items so that each follows those it needs, and otherwise by index. Items on or behind a
// cycle are left out.
std::vector<std::int64_t> topological_order(const std::vector<std::vector<std::int64_t>>& needs);

}  // namespace memplan
