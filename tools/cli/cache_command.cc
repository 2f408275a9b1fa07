#include <absl/strings/str_format.h>
#include <absl/time/time.h>
#include <nlohmann/json.hpp>

#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/compiled/cache_folder.h"
#include "tools/cli/commands.h"
#include "tools/export/cache_jobs.h"

namespace memplan::cli {
namespace {

absl::Time last_use_of(const CacheListing& entry) {
  return absl::FromChrono(std::chrono::file_clock::to_sys(entry.last_used));
}

std::string cache_json(const std::string& cache, const std::vector<CacheListing>& entries,
                       Bytes limit) {
  nlohmann::ordered_json json = {
      {"folder", cache}, {"limit_bytes", limit}, {"entries", nlohmann::json::array()}};
  for (const CacheListing& entry : entries) {
    const auto [model, settings, plans] = describe_cache_entry(entry.folder);
    json["entries"].push_back({{"folder", entry.folder},
                               {"model", model},
                               {"bytes", entry.bytes},
                               {"last_used", absl::ToUnixSeconds(last_use_of(entry))},
                               {"settings", settings},
                               {"plans", plans}});
  }
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

std::string cache_text(const std::string& cache, const std::vector<CacheListing>& entries,
                       Bytes limit) {
  std::string text;
  Bytes total = 0;
  for (const CacheListing& entry : entries) {
    const auto [model, settings, plans] = describe_cache_entry(entry.folder);
    absl::StrAppendFormat(
        &text, "%12s  %s  %s\n%14s%s\n", format_bytes(entry.bytes),
        absl::FormatTime("%Y-%m-%d %H:%M", last_use_of(entry), absl::LocalTimeZone()),
        printable(model), "", printable(settings));
    for (const std::string& plan : plans)
      absl::StrAppendFormat(&text, "%14sa plan for %s\n", "", printable(plan));
    total += entry.bytes;
  }
  return absl::StrCat(text, printable(cache), " holds ", entries.size(), " model(s), in ",
                      format_bytes(total), " of at most ", format_bytes(limit), "\n");
}

}  // namespace

absl::Status manage_cache(const CacheArguments& arguments) {
  const std::string& action = arguments.action;
  MEMPLAN_ASSIGN_OR_RETURN(const Bytes limit, cache_limit());
  if (action == "add") MEMPLAN_RETURN_IF_ERROR(add_to_cache(arguments.model, arguments.options));
  const std::vector<std::filesystem::path> caches = cache_folders();
  std::vector<CacheListing> entries;
  for (const std::filesystem::path& cache : caches) {
    if (action == "trim") shrink_cache(cache, limit);
    if (action == "clear") shrink_cache(cache, 0, 0);
    std::ranges::move(list_cache(cache), std::back_inserter(entries));
  }
  if (action == "clear" && !entries.empty())
    warn({absl::StrCat(entries.size(),
                       " model(s) are being served or are another user's, and stay")});
  print(arguments.json ? cache_json(caches.front(), entries, limit)
                       : cache_text(caches.front(), entries, limit));
  return absl::OkStatus();
}

}  // namespace memplan::cli
