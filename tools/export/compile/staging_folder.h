#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "tools/export/folder_lock.h"

namespace memplan::compiling {

// A hidden folder inside the output, in which the files of a compiled model are made. It is removed
// with this object. One that a killed process has left is removed by the next.
//
// The output itself is never renamed, since that fails for a mount point, and for a folder in the
// lower layer of an image.
class StagingFolder {
 public:
  // Refuses an output that holds anything but a compiled model, or that cannot be written.
  static absl::StatusOr<std::unique_ptr<StagingFolder>> create(const std::string& output);
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  std::string scratch() const { return path_; }  // For the files of earlier steps.
  // The folder to publish, made empty.
  std::string start_result() const;
  // The output's manifest always names files that are there: the old ones, or the new ones.
  absl::Status publish() const;

 private:
  StagingFolder(std::filesystem::path path, bool is_output_new)
      : path_(std::move(path)), is_output_new_(is_output_new), lock_(path_) {}

  std::filesystem::path path_;
  bool is_output_new_;
  FolderLock lock_;
};

}  // namespace memplan::compiling
