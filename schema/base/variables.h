#pragma once

#include <cstdlib>
#include <string>

namespace memplan {

// An empty one counts as unset.
inline std::string variable_or(const char* name, const std::string& by_default) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : by_default;
}

}  // namespace memplan
