#pragma once

#include <filesystem>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/datum_type.h>

namespace memplan {

// Where sessions keep what they have compiled. If the user's cannot be written, it is followed by a
// temporary one. Only the last is written to.
std::vector<std::filesystem::path> cache_folders();

// A cache has a folder for each model and its settings. A session holds a shared lock on those that
// it uses, and touches its own. Nothing else there is ever removed.
struct CacheListing {
  std::filesystem::path folder;
  Bytes bytes = 0;
  std::filesystem::file_time_type last_used;
};
std::vector<CacheListing> list_cache(const std::filesystem::path& cache);  // The latest first.

inline constexpr std::size_t kMostCacheEntries = 256;
absl::StatusOr<Bytes> cache_limit();
// Removes the idle entries of this user's that were used longest ago.
void shrink_cache(const std::filesystem::path& cache, Bytes most_bytes,
                  std::size_t most_entries = kMostCacheEntries);

}  // namespace memplan
