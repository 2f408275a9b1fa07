#include "tools/export/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace memplan {

FolderLock::FolderLock(const std::filesystem::path& folder, IfHeld if_held)
    : descriptor_(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)),
      is_held_(descriptor_ >= 0 &&
               flock(descriptor_, LOCK_EX | (if_held == kWait ? 0 : LOCK_NB)) == 0) {}

FolderLock::~FolderLock() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

}  // namespace memplan
