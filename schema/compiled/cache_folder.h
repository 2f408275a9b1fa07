#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace memplan {

inline std::string variable_or(const char* name, const std::string& by_default) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : by_default;
}

// Where sessions keep what they have compiled.
std::filesystem::path cache_folder();

}  // namespace memplan
