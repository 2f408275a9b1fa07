// Each folder is compiled from one request, with ranges that reach far around it. A new folder
// replaces those that were made from smaller requests, so most models end with one. Another is kept
// only for requests of another kind, such as wide pages beside tall ones, or a mask that is
// broadcast. One for given sizes is never replaced, and serves sessions that were given none too.
#include "runtime/serving/cache/compiled_folders.h"

#include <set>

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include "schema/base/errors.h"
#include "schema/compiled/stored_file.h"

namespace memplan::serving {
namespace {

constexpr std::size_t kMostFolders = 8;
constexpr std::size_t kMostFailures = 3;
constexpr std::int64_t kSecondsOfAFailure = 86'400;
constexpr const char* kFailures = "failures";

std::string request_of(const std::string& folder) { return folder + ".request"; }

// The first axis is left out, since it is usually the batch, whose rows run a few at a time.
bool is_outgrown_by(const Shapes& old, const Shapes& now) {
  bool has_grown = old.size() != now.size();
  for (const auto& [name, was] : old) {
    const auto own = now.find(name);
    if (own == now.end() ||
        std::max<std::size_t>(own->second.size(), 1) != std::max<std::size_t>(was.size(), 1))
      return false;
    for (std::size_t axis = 1; axis < was.size(); ++axis) {
      if (own->second[axis] < was[axis]) return false;
      has_grown |= own->second[axis] > was[axis];
    }
  }
  return has_grown;
}

// The same in any order, and whether or not several are given at once.
std::string spelled_alike(const std::vector<std::string>& texts) {
  const std::set<std::string> parts = absl::StrSplit(absl::StrJoin(texts, ","), ',');
  return absl::StrJoin(parts, ",");
}

absl::Status check_has_not_failed(const CacheEntry& entry, const Shapes& shapes) {
  std::vector<Note> failures = entry.read_notes(kFailures);
  std::erase_if(failures, [](const Note& failure) {
    return absl::ToUnixSeconds(absl::Now()) - failure.number > kSecondsOfAFailure;
  });
  const auto own = std::ranges::find(failures, shapes, &Note::shapes);
  if (own != failures.end()) return refused(own->text);
  return failures.size() < kMostFailures ? absl::OkStatus() : refused(failures.back().text);
}

}  // namespace

std::string prefix_for(const Settings& settings) {
  return absl::StrCat("plan-", settings.memory_of_plans(), "-");
}

std::string given_name(const Settings& settings) {
  const InferenceOptions& options = settings.options;
  return absl::StrFormat(
      "%s%sgiven-%016x", options.state.empty() ? "" : "state-", prefix_for(settings),
      checksum_of_bytes(spelled_alike(options.dims) + " " + spelled_alike(options.state)));
}

std::string new_name(const Settings& settings) {
  return absl::StrCat(prefix_for(settings), absl::GetCurrentTimeNanos());
}

std::vector<std::string> folder_names(const CacheEntry& entry, const std::string& prefix) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const Path& path : std::filesystem::directory_iterator(entry.folder(), ignored)) {
    if (path.filename().string().starts_with(prefix) && !path.has_extension())
      names.push_back(path.filename());
  }
  std::ranges::sort(names, std::greater());
  return names;
}

void remove_folder(const CacheEntry& entry, const std::string& name) {
  std::error_code ignored;
  std::filesystem::remove_all(entry.folder() / name, ignored);
  std::filesystem::remove(entry.folder() / request_of(name), ignored);
}

absl::Status note_request(const CacheEntry& entry, const std::string& name, const Shapes& shapes) {
  return entry.write(request_of(name), serialize_notes({{shapes}}));
}

std::vector<std::string> outgrown_folders(const CacheEntry& entry, const std::string& prefix,
                                          const Shapes& shapes) {
  std::vector<std::string> names = folder_names(entry, prefix);
  std::erase_if(names, [&](const std::string& name) {
    const std::vector<Note> request = entry.read_notes(request_of(name));
    return request.empty() || !is_outgrown_by(request.front().shapes, shapes);
  });
  return names;
}

absl::Status check_worth_compiling(const CacheEntry& entry, const std::string& prefix,
                                   const Shapes& shapes) {
  MEMPLAN_RETURN_IF_ERROR(check_has_not_failed(entry, shapes));
  const std::size_t stay =
      folder_names(entry, prefix).size() - folder_names(entry, prefix + "given").size();
  if (stay < kMostFolders + outgrown_folders(entry, prefix, shapes).size()) return absl::OkStatus();
  return refused("the model has been compiled for too many kinds of request");
}

// One for which the compiler was not even tried must not prolong the others.
void remember_failure(const CacheEntry& entry, const Shapes& shapes, const std::string& reason) {
  if (check_has_not_failed(entry, shapes).ok())
    entry.add_note(kFailures, {shapes, absl::ToUnixSeconds(absl::Now()), reason}, kMostFailures);
}

}  // namespace memplan::serving
