// An entry's name is a digest of all that its contents depend on, so it is never stale. Whatever is
// written there is renamed into place. Everything has a checksum, and what is missing or damaged is
// simply made again.
#include "runtime/serving/cache/cache_entry.h"

#include <fcntl.h>
#include <sys/file.h>

#include <thread>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/compiled/stored_file.h"

namespace memplan::serving {
namespace {

namespace fs = std::filesystem;

// Whoever can read an entry can lock it, so the wait for one that is being removed has an end.
constexpr int kMostTriesToLock = 100;
constexpr std::chrono::milliseconds kTimeBetweenTriesToLock(5);

// It is a field that protobuf skips, so that a sealed model opens as it is.
std::string seal_of(absl::string_view contents) {
  const auto checksum = std::bit_cast<std::array<char, 8>>(checksum_of_bytes(contents));
  return absl::StrCat("\xc1\x3e", absl::string_view(checksum.data(), checksum.size()));
}

// Whoever could write there could change what the model computes. A link's mode lets everyone.
bool is_trusted(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool is_trusted_within(const Path& folder) {
  std::error_code ignored;
  for (const Path& path : fs::directory_iterator(folder, ignored)) {
    struct stat status{};
    if (lstat(path.c_str(), &status) != 0) continue;
    if (!is_trusted(status) || (S_ISDIR(status.st_mode) && !is_trusted_within(path))) return false;
  }
  return true;
}

absl::Status check_trusted(const Descriptor& folder, const Path& path) {
  struct stat status{};
  if (fstat(folder.get(), &status) == 0 && is_trusted(status) && is_trusted_within(folder.path()))
    return absl::OkStatus();
  return absl::PermissionDeniedError("another user can write to " + printable(path.string()));
}

bool is_this_users(const Descriptor& folder) {
  struct stat status{};
  return fstat(folder.get(), &status) == 0 && status.st_uid == geteuid();
}

absl::StatusOr<Descriptor> open_and_hold(const Path& path) {
  Descriptor folder = open_folder_at(path);
  if (!folder) return file_error("open", path);
  MEMPLAN_RETURN_IF_ERROR(check_trusted(folder, path));
  for (int tries = 0; tries < kMostTriesToLock && flock(folder.get(), LOCK_SH | LOCK_NB) != 0 &&
                      errno == EWOULDBLOCK;
       ++tries)
    std::this_thread::sleep_for(kTimeBetweenTriesToLock);
  struct stat status{};
  if (fstat(folder.get(), &status) != 0 || status.st_nlink == 0)
    return absl::NotFoundError(printable(path.string()) + " has been removed");
  return folder;
}

// As after an orchestrator has opened a whole volume to a group.
void empty_if_untrusted(const Path& path) {
  const Descriptor folder = open_folder_at(path);
  if (!is_this_users(folder) || check_trusted(folder, path).ok()) return;
  std::error_code ignored;
  for (const Path& inner : fs::directory_iterator(folder.path(), ignored))
    fs::remove_all(inner, ignored);
  fchmod(folder.get(), S_IRWXU);
}

}  // namespace

absl::StatusOr<CacheEntry::Held> CacheEntry::open(const Path& path) {
  MEMPLAN_ASSIGN_OR_RETURN(Descriptor folder, open_and_hold(path));
  return std::make_shared<const CacheEntry>(std::move(folder), path);
}

absl::StatusOr<CacheEntry::Held> CacheEntry::make(const Path& path,
                                                  std::unique_ptr<WorkFolder> home) {
  std::error_code ignored;
  fs::create_directories(path.parent_path().parent_path(), ignored);
  for (const Path& folder : {path.parent_path(), path}) {
    if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) return file_error("make", folder);
  }
  empty_if_untrusted(path);
  MEMPLAN_ASSIGN_OR_RETURN(Descriptor folder, open_and_hold(path));
  if (!is_this_users(folder))
    return absl::PermissionDeniedError(printable(path.string()) + " is another user's");
  return std::make_shared<const CacheEntry>(std::move(folder), path, std::move(home));
}

bool CacheEntry::is_own() const { return is_this_users(folder_); }

void CacheEntry::let_others_read() const {
  const mode_t hidden = umask(0);
  umask(hidden);
  const auto open_up = [&](const Path& path) {
    const mode_t more = (fs::is_directory(path) ? 0055 : 0044) & ~hidden;
    std::error_code is_anothers;
    fs::permissions(path, static_cast<fs::perms>(more), fs::perm_options::add, is_anothers);
  };
  for (const Path& path : fs::recursive_directory_iterator(folder())) {
    if (path.filename() != kClaimName) open_up(path);
  }
  open_up(folder());
  open_up(path_.parent_path());
}

absl::Status CacheEntry::write(const std::string& name, absl::string_view contents) const {
  std::string temporary = folder() / "writing.XXXXXX";
  const Descriptor file(mkostemp(temporary.data(), O_CLOEXEC));
  if (!file) return file_error("write", path_);
  absl::Status status =
      write_file_atomically(file.path(), absl::StrCat(contents, seal_of(contents)));
  if (status.ok() && ::rename(temporary.c_str(), (folder() / name).c_str()) != 0)
    status = file_error("write", path_ / name);
  if (!status.ok()) ::unlink(temporary.c_str());
  return status;
}

std::optional<std::string> CacheEntry::read(const std::string& name) const {
  const std::string stored = read_file(folder() / name).value_or("");
  std::string contents =
      stored.substr(0, stored.size() - std::min(stored.size(), seal_of("").size()));
  if (contents + seal_of(contents) != stored) return std::nullopt;
  return contents;
}

std::vector<Note> CacheEntry::read_notes(const std::string& name) const {
  return parse_notes(read(name).value_or(""));
}

void CacheEntry::add_note(const std::string& name, Note note, std::size_t most) const {
  std::vector<Note> notes = read_notes(name);
  notes.push_back(std::move(note));
  if (notes.size() > most) notes.erase(notes.begin());
  write(name, serialize_notes(notes)).IgnoreError();
}

}  // namespace memplan::serving
