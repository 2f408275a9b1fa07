#include "tools/export/compile/staging_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <vector>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/compiled/manifest.h"

namespace memplan::compiling {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStagingPrefix = ".memplan-compiling-";

// By names and not by its manifest, so that a damaged folder can be compiled again.
bool is_compiled_file(const fs::directory_entry& entry) {
  static const std::regex kOwnName(
      R"(manifest|graph-[0-9a-f]{16}\.(onnx|memplan)|weights-[0-9a-f]{16}\.bin)");
  return !entry.is_directory() && std::regex_match(entry.path().filename().string(), kOwnName);
}

absl::Status check_replaceable(const fs::path& output) {
  if (!fs::exists(output)) return absl::OkStatus();
  if (!fs::is_directory(output))
    return invalid(printable(output.string()), ": the output is a file, and must be a folder");
  for (const fs::directory_entry& entry : fs::directory_iterator(output)) {
    const std::string name = entry.path().filename();
    // A new volume has the second, and NFS keeps a removed file that is in use as the third.
    const bool is_passed_over =
        name.starts_with(kStagingPrefix) || name == "lost+found" || name.starts_with(".nfs");
    if (is_passed_over || is_compiled_file(entry)) continue;
    return invalid(printable(output.string()), ": the folder has ", quote(name),
                   ", which is no part of a compiled model; name a new folder");
  }
  return absl::OkStatus();
}

// An empty one may be that of a process that is about to lock it.
void remove_abandoned(const fs::path& output) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(output, ignored)) {
    if (!entry.path().filename().string().starts_with(kStagingPrefix) ||
        fs::is_empty(entry, ignored))
      continue;
    if (const FolderLock lock(entry); lock.is_held()) fs::remove_all(entry, ignored);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<StagingFolder>> StagingFolder::create(const std::string& output) {
  if (output.empty()) return invalid("the output folder has no name");
  const fs::path target = fs::weakly_canonical(fs::absolute(output));
  MEMPLAN_RETURN_IF_ERROR(check_replaceable(target));
  const bool is_new = ::mkdir(target.c_str(), 0777) == 0;
  if (!is_new && errno != EEXIST) return file_error("write", output);
  remove_abandoned(target);
  std::string path = target / (std::string(kStagingPrefix) + "XXXXXX");
  if (mkdtemp(path.data()) == nullptr) return file_error("write", output);
  return std::unique_ptr<StagingFolder>(new StagingFolder(path, is_new));
}

StagingFolder::~StagingFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  if (is_output_new_) ::rmdir(path_.parent_path().c_str());  // It stays unless it is empty.
}

std::string StagingFolder::start_result() const {
  fs::remove_all(path_ / "result");
  fs::create_directory(path_ / "result");
  return path_ / "result";
}

// Files are named for their contents, so the new ones can lie beside the old until the manifest has
// been replaced. Whoever has an old one open keeps it.
absl::Status StagingFolder::publish() const {
  const fs::path output = path_.parent_path();
  const fs::path result = path_ / "result";
  const FolderLock others_wait(output, FolderLock::kWait);
  std::vector<fs::path> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(result))
    names.push_back(entry.path().filename());
  std::ranges::partition(names, [](const fs::path& name) { return name != kManifestName; });
  for (const fs::path& name : names) {
    if (::rename((result / name).c_str(), (output / name).c_str()) != 0)
      return file_error("write", output / name);
  }
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(output)) {
    if (is_compiled_file(entry) && std::ranges::count(names, entry.path().filename()) == 0)
      fs::remove(entry, ignored);
  }
  return absl::OkStatus();
}

}  // namespace memplan::compiling
