#pragma once

#include <filesystem>

namespace memplan::session {

// The cores that this process may run on, with the threads of one core counted once, and no more
// than its container's quota pays for. `root` is where /proc and /sys are.
int usable_cores(const std::filesystem::path& root = "/");

}  // namespace memplan::session
