#pragma once

#include <cstdint>
#include <filesystem>

namespace memplan {

// An exclusive flock() on a folder.
class FolderLock {
 public:
  enum IfHeld : std::uint8_t { kGiveUp, kWait };

  explicit FolderLock(const std::filesystem::path& folder, IfHeld if_held = kGiveUp);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // False if another process holds any lock on it.
  bool is_held() const { return is_held_; }

 private:
  int descriptor_;
  bool is_held_;
};

}  // namespace memplan
