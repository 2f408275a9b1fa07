#include "runtime/serving/cache/shared_folders.h"

#include <fcntl.h>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"

namespace memplan::serving {
namespace {

constexpr std::string_view kWorkPrefix = "memplan-work-";

bool lets_others_move_things(const Path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || (status.st_uid != 0 && status.st_uid != geteuid()))
    return true;
  return (status.st_mode & (S_IWGRP | S_IWOTH)) != 0 && (status.st_mode & S_ISVTX) == 0;
}

// One that is still empty may be that of a process that is about to lock it.
void remove_abandoned_work(const Path& parent) {
  std::error_code ignored;
  for (const Path& path : std::filesystem::directory_iterator(parent, ignored)) {
    struct stat status{};
    if (path.filename().string().starts_with(kWorkPrefix) && lstat(path.c_str(), &status) == 0 &&
        status.st_uid == geteuid() && std::filesystem::exists(path / "work", ignored) &&
        !is_locked(path / "lock"))
      std::filesystem::remove_all(path, ignored);
  }
}

}  // namespace

Descriptor open_folder_at(const Path& path) {
  return Descriptor(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

absl::StatusOr<Descriptor> try_to_lock(const Path& file) {
  Descriptor lock(::open(file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!lock) return file_error("write", file);
  struct flock whole{.l_type = F_WRLCK};
  if (fcntl(lock.get(), F_OFD_SETLK, &whole) == 0) return lock;
  if (errno == EAGAIN || errno == EACCES) return Descriptor();
  return file_error("lock", file);
}

bool is_locked(const Path& file) {
  const Descriptor lock(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  struct flock whole{.l_type = F_RDLCK};
  return lock && fcntl(lock.get(), F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

MoveWitness::MoveWitness(const Descriptor& folder, Path path) : path_(std::move(path)) {
  fstat(folder.get(), &before_);
}

// Renaming a folder sets the time of its last change, which nobody can set back.
absl::Status MoveWitness::check() const {
  const auto identity = [](const struct stat& own) {
    return std::tuple(own.st_dev, own.st_ino, own.st_ctim.tv_sec, own.st_ctim.tv_nsec);
  };
  struct stat now{};
  if (!lets_others_move_things(path_.parent_path()) ||
      (lstat(path_.c_str(), &now) == 0 && identity(now) == identity(before_)))
    return absl::OkStatus();
  return absl::AbortedError(printable(path_.string()) + " may have been moved while it was read");
}

absl::StatusOr<std::unique_ptr<WorkFolder>> WorkFolder::create(const Path& parent) {
  remove_abandoned_work(parent);
  std::string outer = parent / absl::StrCat(kWorkPrefix, "XXXXXX");
  if (mkdtemp(outer.data()) == nullptr) return file_error("write", parent);
  std::unique_ptr<WorkFolder> made(new WorkFolder(outer));
  const Descriptor folder = open_folder_at(outer);
  struct stat status{};
  if (fstat(folder.get(), &status) != 0 || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0)
    return absl::PermissionDeniedError(printable(outer) + " is not a folder of this user's alone");
  MEMPLAN_ASSIGN_OR_RETURN(made->lock_, try_to_lock(folder.path() + "/lock"));
  if (mkdirat(folder.get(), "work", S_IRWXU) != 0) return file_error("write", outer);
  made->witness_.emplace(folder, outer);
  return made;
}

WorkFolder::~WorkFolder() {
  std::error_code ignored;
  if (process_ == getpid()) std::filesystem::remove_all(outer_, ignored);
}

}  // namespace memplan::serving
