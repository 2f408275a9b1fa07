#include "schema/compiled/cache_folder.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <regex>

#include "schema/base/descriptor.h"
#include "schema/base/errors.h"
#include "schema/base/variables.h"
#include "schema/plan/parse_bytes.h"

namespace memplan {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultCacheSize = "20GiB";

std::string home_folder() {
  std::string named = variable_or("HOME", "");
  if (!named.empty()) return named;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> texts{};
  getpwuid_r(geteuid(), &entry, texts.data(), texts.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

bool can_be_written(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder, ignored))
    return folder.has_relative_path() && can_be_written(folder.parent_path());
  return fs::is_directory(folder, ignored) &&
         faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) == 0;
}

// Sessions may be adding and removing files meanwhile. One with several names counts for a share.
Bytes bytes_in(const fs::path& folder) {
  Bytes bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    struct stat status{};
    if (lstat(file->path().c_str(), &status) == 0 && S_ISREG(status.st_mode))
      bytes += status.st_size / std::max<Bytes>(status.st_nlink, 1);
  }
  return bytes;
}

}  // namespace

std::vector<fs::path> cache_folders() {
  const std::string users = variable_or("XDG_CACHE_HOME", home_folder() + "/.cache");
  const fs::path chosen = fs::absolute(variable_or("MEMPLAN_CACHE", users + "/memplan"));
  if (can_be_written(chosen)) return {chosen};
  return {chosen,
          fs::absolute(variable_or("TMPDIR", "/tmp")) / absl::StrCat("memplan-", geteuid())};
}

std::vector<CacheListing> list_cache(const fs::path& cache) {
  const std::regex entry_name("model-[0-9a-f]{32}(-[0-9]+)?");
  std::vector<CacheListing> entries;
  std::error_code is_gone;
  for (const fs::directory_entry& folder : fs::directory_iterator(cache, is_gone)) {
    const fs::file_time_type touched = folder.last_write_time(is_gone);
    if (!is_gone && std::regex_match(folder.path().filename().string(), entry_name))
      entries.push_back({folder, bytes_in(folder), touched});
  }
  std::ranges::sort(entries, std::greater(), &CacheListing::last_used);
  return entries;
}

absl::StatusOr<Bytes> cache_limit() {
  absl::StatusOr<Bytes> limit = parse_bytes(variable_or("MEMPLAN_CACHE_SIZE", kDefaultCacheSize));
  MEMPLAN_RETURN_IF_ERROR(with_context("MEMPLAN_CACHE_SIZE", limit.status()));
  return limit;
}

void shrink_cache(const fs::path& cache, Bytes most_bytes, std::size_t most_entries) {
  std::vector<CacheListing> entries = list_cache(cache);
  Bytes bytes = 0;
  for (const CacheListing& entry : entries) bytes += entry.bytes;
  for (std::size_t count = entries.size();
       !entries.empty() && (bytes > most_bytes || count > most_entries); entries.pop_back()) {
    const Descriptor folder(
        ::open(entries.back().folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat status{};
    if (fstat(folder.get(), &status) != 0 || (status.st_uid != geteuid() && geteuid() != 0) ||
        flock(folder.get(), LOCK_EX | LOCK_NB) != 0)
      continue;
    std::error_code ignored;
    fs::remove_all(entries.back().folder, ignored);
    bytes -= entries.back().bytes;
    --count;
  }
}

}  // namespace memplan
