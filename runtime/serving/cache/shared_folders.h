// For folders that lie where other users, and other hosts, write too.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <optional>

#include <absl/status/statusor.h>

#include "schema/base/descriptor.h"

namespace memplan::serving {

using Path = std::filesystem::path;

inline constexpr const char* kSharedMemory = "/dev/shm";

// Not through a link.
Descriptor open_folder_at(const Path& path);

// A lock that lasts as long as the descriptor, and that other hosts see. None if another has it.
absl::StatusOr<Descriptor> try_to_lock(const Path& file);
bool is_locked(const Path& file);

// Whoever may write to a folder may put one of their own in the place of any within it, and back
// again. ONNX Runtime opens files by name, so afterwards this tells whether that can have happened.
class MoveWitness {
 public:
  MoveWitness(const Descriptor& folder, Path path);
  absl::Status check() const;  // Aborted, which a write to the folder itself may cause too.

 private:
  Path path_;
  struct stat before_{};
};

// A private folder that is removed with this object. One that a killed process has left is removed
// by the next that is made beside it.
class WorkFolder {
 public:
  static absl::StatusOr<std::unique_ptr<WorkFolder>> create(const Path& parent);
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder();

  Path path() const { return outer_ / "work"; }
  absl::Status check_unmoved() const { return witness_->check(); }

 private:
  explicit WorkFolder(Path outer) : outer_(std::move(outer)) {}

  const Path outer_;  // Nothing is written to it, so only a move changes its times.
  const pid_t process_ = getpid();
  Descriptor lock_;
  std::optional<MoveWitness> witness_;
};

}  // namespace memplan::serving
