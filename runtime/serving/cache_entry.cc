// An entry's name is a digest of all that its contents depend on, so it is never stale. A process
// holds a shared lock on the folder while it may need it. Writers take turns, work in a folder of
// their own, and rename the result into place. Everything has a checksum, and what is missing or
// damaged is simply made again.

#include "runtime/serving/cache_entry.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_format.h>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/compiled/stored_file.h"

namespace memplan::serving {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenTriesToLock(2);
constexpr std::chrono::milliseconds kLongestWaitForANote(20);

// It is a field that protobuf skips, so that a sealed model opens as it is.
std::string seal_of(absl::string_view contents) {
  const auto checksum = std::bit_cast<std::array<char, 8>>(checksum_of_bytes(contents));
  return absl::StrCat("\xc1\x3e", absl::string_view(checksum.data(), checksum.size()));
}

// Whoever could write there could change what the model computes.
absl::Status check_private(const Path& folder, mode_t others_must_not) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return file_error("open", folder);
  if (S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
      (status.st_mode & others_must_not) == 0)
    return absl::OkStatus();
  return absl::PermissionDeniedError(printable(folder.string()) +
                                     " is not a folder of this user's alone");
}

}  // namespace

absl::Status make_private_folder(const Path& path) {
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored)) return absl::OkStatus();
  MEMPLAN_RETURN_IF_ERROR(make_private_folder(path.parent_path()));
  return mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST ? absl::OkStatus()
                                                              : file_error("make", path);
}

absl::Status write_private_file(const Path& path, absl::Span<const absl::string_view> parts) {
  const int file =
      ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return file_error("write", path);
  const absl::Cleanup close_file = [file] { ::close(file); };
  for (absl::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t count = ::write(file, rest.data(), rest.size());
      if (count < 0 && errno != EINTR) return file_error("write", path);
      rest.remove_prefix(std::max<ssize_t>(count, 0));
    }
  }
  return absl::OkStatus();
}

CacheEntry::CacheEntry(const Path& cache, absl::string_view key)
    : folder_(cache / absl::StrFormat("model-%016x%016x", checksum_of_bytes(key),
                                      checksum_of_bytes(absl::StrCat(key, key)))) {}

CacheEntry::~CacheEntry() {
  if (held_ >= 0) ::close(held_);
}

absl::Status CacheEntry::make_folders() const {
  MEMPLAN_RETURN_IF_ERROR(make_private_folder(folder_.parent_path()));
  MEMPLAN_RETURN_IF_ERROR(check_private(folder_.parent_path(), S_IWOTH));
  MEMPLAN_RETURN_IF_ERROR(make_private_folder(folder_));
  return check_private(folder_, S_IRWXG | S_IRWXO);
}

// The folder may be removed while its lock is waited for.
absl::Status CacheEntry::hold() {
  while (held_ < 0) {
    MEMPLAN_RETURN_IF_ERROR(make_folders());
    const int own = ::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (own < 0 && errno == ENOENT) continue;
    if (own < 0) return file_error("open", folder_);
    absl::Cleanup close_folder = [own] { ::close(own); };
    struct stat status{};
    if (flock(own, LOCK_SH) != 0 && errno != EINTR) return file_error("lock", folder_);
    int none = -1;
    if (fstat(own, &status) == 0 && status.st_nlink > 0 && held_.compare_exchange_strong(none, own))
      std::move(close_folder).Cancel();
  }
  futimens(held_, nullptr);  // A cache that cannot be written still serves.
  return absl::OkStatus();
}

absl::Status CacheEntry::write_alone(const WaitLimit& limit,
                                     absl::FunctionRef<absl::Status(const Path&)> write) const {
  MEMPLAN_RETURN_IF_ERROR(make_folders());  // The user may have removed them.
  const Path lock_path = folder_ / "lock";
  const int lock = ::open(lock_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (lock < 0) return file_error("write", lock_path);
  const absl::Cleanup unlock = [lock] {
    flock(lock, LOCK_UN);  // Closing would not do, after a fork.
    ::close(lock);
  };
  while (flock(lock, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return file_error("lock", lock_path);
    MEMPLAN_RETURN_IF_ERROR(limit.check());
    std::this_thread::sleep_for(kTimeBetweenTriesToLock);
  }
  const auto remove_work = [this] {
    std::error_code ignored;
    for (const Path& path : std::filesystem::directory_iterator(folder_, ignored)) {
      if (path.filename().string().starts_with("work-")) std::filesystem::remove_all(path, ignored);
    }
  };
  remove_work();  // That of a worker that was killed, whose compiler may still be writing there.
  const absl::Cleanup remove_own_work = remove_work;
  std::string work = folder_ / "work-XXXXXX";
  if (mkdtemp(work.data()) == nullptr) return file_error("make", work);
  return without_exceptions([&] { return write(work); });
}

absl::Status CacheEntry::write(const std::string& name, absl::string_view contents,
                               const Path& work) const {
  MEMPLAN_RETURN_IF_ERROR(write_private_file(work / "sealed", {contents, seal_of(contents)}));
  std::filesystem::rename(work / "sealed", folder_ / name);
  return absl::OkStatus();
}

std::optional<std::string> CacheEntry::read(const std::string& name) const {
  const std::string stored = read_file(folder_ / name).value_or("");
  std::string contents =
      stored.substr(0, stored.size() - std::min(stored.size(), seal_of("").size()));
  if (contents + seal_of(contents) != stored) return std::nullopt;
  return contents;
}

std::vector<Note> CacheEntry::read_notes(const std::string& name) const {
  return parse_notes(read(name).value_or(""));
}

void CacheEntry::add_note(const std::string& name, Note note, std::size_t most) const {
  write_alone({std::chrono::steady_clock::now() + kLongestWaitForANote}, [&](const Path& work) {
    std::vector<Note> notes = read_notes(name);
    notes.push_back(std::move(note));
    if (notes.size() > most) notes.erase(notes.begin());
    return write(name, serialize_notes(notes), work);
  }).IgnoreError();
}

}  // namespace memplan::serving
