#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "schema/base/variables.h"

namespace memplan {

// Where sessions keep what they have compiled.
std::filesystem::path cache_folder();

}  // namespace memplan
