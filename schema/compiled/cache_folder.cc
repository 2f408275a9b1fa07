#include "schema/compiled/cache_folder.h"

#include <pwd.h>
#include <unistd.h>

#include <array>

namespace memplan {
namespace {

std::string home_folder() {
  std::string named = variable_or("HOME", "");
  if (!named.empty()) return named;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> texts{};
  getpwuid_r(geteuid(), &entry, texts.data(), texts.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

}  // namespace

std::filesystem::path cache_folder() {
  const std::string users = variable_or("XDG_CACHE_HOME", home_folder() + "/.cache");
  return std::filesystem::absolute(variable_or("MEMPLAN_CACHE", users + "/memplan"));
}

}  // namespace memplan
