// The cache of InferenceSession has a folder for each model and its settings. A session
// holds a shared lock on its own, and touches it when it starts. Nothing else there is ever
// removed.

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <regex>

#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <nlohmann/json.hpp>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/compiled/cache_folder.h"
#include "schema/plan/parse_bytes.h"
#include "tools/cli/commands.h"
#include "tools/export/folder_lock.h"

namespace memplan::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultCacheSize = "20GiB";
constexpr std::size_t kMostCacheEntries = 256;

struct CacheEntry {
  fs::path folder;
  std::string model;
  Bytes bytes = 0;
  absl::Time last_used;
};

// Sessions may be adding and removing files meanwhile.
Bytes bytes_in(const fs::path& folder) {
  Bytes bytes = 0;
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    std::error_code is_no_file;
    const auto size = file->file_size(is_no_file);
    bytes += is_no_file ? 0 : static_cast<Bytes>(size);
  }
  return bytes;
}

// The latest first.
std::vector<CacheEntry> entries_in(const fs::path& cache) {
  static const std::regex kEntryName("model-[0-9a-f]{32}");
  std::vector<CacheEntry> entries;
  if (!fs::exists(cache)) return entries;
  for (const fs::directory_entry& folder : fs::directory_iterator(cache)) {
    std::error_code is_gone;
    const fs::file_time_type touched = folder.last_write_time(is_gone);
    if (is_gone || !std::regex_match(folder.path().filename().string(), kEntryName)) continue;
    entries.push_back({folder, read_file(folder.path() / "source").value_or(""), bytes_in(folder),
                       absl::FromChrono(std::chrono::file_clock::to_sys(touched))});
  }
  std::ranges::sort(entries, std::greater(), &CacheEntry::last_used);
  return entries;
}

// Those that were used longest ago go first.
void shrink_to(Bytes most_bytes, std::size_t most_entries, std::vector<CacheEntry>& entries) {
  Bytes bytes = 0;
  for (const CacheEntry& entry : entries) bytes += entry.bytes;
  for (auto entry = entries.end();
       entry != entries.begin() && (bytes > most_bytes || entries.size() > most_entries);) {
    --entry;
    const FolderLock lock(entry->folder);
    if (!lock.is_held()) continue;
    fs::remove_all(entry->folder);
    bytes -= entry->bytes;
    entry = entries.erase(entry);
  }
}

std::string cache_json(const std::string& cache, const std::vector<CacheEntry>& entries,
                       Bytes limit) {
  nlohmann::ordered_json json = {
      {"folder", cache}, {"limit_bytes", limit}, {"entries", nlohmann::json::array()}};
  for (const auto& [folder, model, bytes, last_used] : entries) {
    json["entries"].push_back({{"folder", folder},
                               {"model", model},
                               {"bytes", bytes},
                               {"last_used", absl::ToUnixSeconds(last_used)}});
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

std::string cache_text(const std::string& cache, const std::vector<CacheEntry>& entries,
                       Bytes limit) {
  std::string text;
  Bytes total = 0;
  for (const auto& [folder, model, bytes, last_used] : entries) {
    absl::StrAppendFormat(&text, "%12s  %s  %s\n", format_bytes(bytes),
                          absl::FormatTime("%Y-%m-%d %H:%M", last_used, absl::LocalTimeZone()),
                          printable(model));
    total += bytes;
  }
  return absl::StrCat(text, printable(cache), " holds ", entries.size(), " model(s), in ",
                      format_bytes(total), " of at most ", format_bytes(limit), "\n");
}

absl::StatusOr<Bytes> cache_limit() {
  absl::StatusOr<Bytes> limit = parse_bytes(variable_or("MEMPLAN_CACHE_SIZE", kDefaultCacheSize));
  MEMPLAN_RETURN_IF_ERROR(with_context("MEMPLAN_CACHE_SIZE", limit.status()));
  return limit;
}

}  // namespace

absl::Status trim_cache(const std::string& cache) {
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes limit, cache_limit());
  std::vector<CacheEntry> entries = entries_in(cache);
  shrink_to(limit, kMostCacheEntries, entries);
  return absl::OkStatus();
}

absl::Status manage_cache(const std::string& action, bool json) {
  const std::string cache = cache_folder();
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes limit, cache_limit());
  if (action == "trim") MEMPLAN_RETURN_IF_ERROR(trim_cache(cache));
  std::vector<CacheEntry> entries = entries_in(cache);
  if (action == "clear") {
    shrink_to(0, 0, entries);
    if (!entries.empty())
      warn({absl::StrCat(entries.size(), " model(s) are being served, and stay")});
  }
  print(json ? cache_json(cache, entries, limit) : cache_text(cache, entries, limit));
  return absl::OkStatus();
}

}  // namespace memplan::cli
