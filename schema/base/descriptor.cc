#include "schema/base/descriptor.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>

namespace memplan {

Descriptor::Origin Descriptor::origin_of(int number) {
  struct stat file{};
  if (number >= 0) fstat(number, &file);
  return {getpid(), file.st_dev, file.st_ino};
}

Descriptor::Descriptor(int number) : number_(number), origin_(origin_of(number)) {}

// A daemon closes all that it has inherited, and its own files then get those numbers.
Descriptor::~Descriptor() {
  if (number_ < 0) return;
  const Origin now = getpid() == origin_.process ? origin_ : origin_of(number_);
  if (now.device == origin_.device && now.inode == origin_.inode) ::close(number_);
}

// O_TMPFILE would spare the name, but several file systems lack it.
Descriptor unnamed_file(const char* folder) {
  if (*folder == '\0') return Descriptor(memfd_create("memplan", MFD_CLOEXEC));
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/.memplan-XXXXXX", folder);
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file) ::unlink(path.data());
  return file;
}

absl::Status copy_contents(int from, int to) {
  off_t done = 0;
  while (const ssize_t count = sendfile(to, from, &done, INT_MAX)) {
    if (count < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot copy a file");
  }
  return absl::OkStatus();
}

bool is_in_memory(const std::string& folder) {
  struct statfs system{};
  return statfs(folder.c_str(), &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

// The system's come first, since the other may be on a network.
std::string folder_on_disk(const std::string& last_resort) {
  const char* chosen = std::getenv("TMPDIR");
  for (const char* folder :
       {chosen != nullptr ? chosen : "/tmp", "/var/tmp", last_resort.c_str()}) {
    if (faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) == 0 && !is_in_memory(folder))
      return folder;
  }
  return "";
}

}  // namespace memplan
