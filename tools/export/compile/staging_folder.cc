#include "tools/export/compile/staging_folder.h"

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <regex>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/compiled/manifest.h"

namespace memplan::compiling {
namespace {

namespace fs = std::filesystem;

// By names and not by its manifest, so that a damaged folder can be compiled again.
absl::Status check_replaceable(const fs::path& output) {
  if (!fs::exists(output)) return absl::OkStatus();
  if (!fs::is_directory(output))
    return invalid(printable(output.string()), ": the output is a file, and must be a folder");
  static const std::regex kOwnName(
      R"(manifest|graph-[0-9a-f]{16}\.(onnx|memplan)|weights-[0-9a-f]{16}\.bin)");
  for (const fs::directory_entry& entry : fs::directory_iterator(output)) {
    const std::string name = entry.path().filename();
    if (entry.is_directory() || !std::regex_match(name, kOwnName)) {
      return invalid(printable(output.string()), ": the folder has ", quote(name),
                     ", which is no part of a compiled model and would be lost; name a new folder");
    }
  }
  return absl::OkStatus();
}

// An empty one may be that of a process that is about to lock it.
void remove_abandoned(const fs::path& parent, const std::string& prefix) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.path().filename().string().starts_with(prefix) || fs::is_empty(entry, ignored))
      continue;
    if (const FolderLock lock(entry); lock.is_held()) fs::remove_all(entry, ignored);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<StagingFolder>> StagingFolder::create(const std::string& output) {
  if (output.empty()) return invalid("the output folder has no name");
  fs::path target = fs::weakly_canonical(fs::absolute(output));
  if (!target.has_filename()) target = target.parent_path();
  MEMPLAN_RETURN_IF_ERROR(check_replaceable(target));
  const std::string prefix = "." + target.filename().string() + ".memplan-compiling-";
  remove_abandoned(target.parent_path(), prefix);
  std::string path = target.parent_path() / (prefix + "XXXXXX");
  if (mkdtemp(path.data()) == nullptr) return file_error("write", output);
  return std::unique_ptr<StagingFolder>(new StagingFolder(target, path));
}

StagingFolder::~StagingFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string StagingFolder::start_result() const {
  fs::remove_all(path_ / "result");
  fs::create_directory(path_ / "result");
  return path_ / "result";
}

absl::Status StagingFolder::publish() const {
  const fs::path result = path_ / "result";
  if (::rename(result.c_str(), output_.c_str()) == 0) return absl::OkStatus();
  MEMPLAN_RETURN_IF_ERROR(check_replaceable(output_));
  std::error_code ignored;
  fs::permissions(result, fs::status(output_, ignored).permissions(), ignored);
  if (renameat2(AT_FDCWD, result.c_str(), AT_FDCWD, output_.c_str(), RENAME_EXCHANGE) == 0)
    return absl::OkStatus();
  if (errno != EINVAL) return file_error("write", output_);
  return refused(
      printable(output_.string()),
      ": this file system cannot replace a folder in one step; remove it first, or name a new one");
}

}  // namespace memplan::compiling
