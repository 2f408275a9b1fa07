#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "tools/export/folder_lock.h"

namespace memplan::compiling {

// A folder beside the output, in which a compiled folder is made before it takes the output's
// place. It is removed with this object. One that a killed process has left is removed by the next.
class StagingFolder {
 public:
  // Refuses an output that holds anything but a compiled model.
  static absl::StatusOr<std::unique_ptr<StagingFolder>> create(const std::string& output);
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  std::string scratch() const { return path_; }  // For the files of earlier steps.
  // The folder to publish, made empty.
  std::string start_result() const;
  // Readers see the whole old folder, or the whole new one.
  absl::Status publish() const;

 private:
  StagingFolder(std::filesystem::path output, std::filesystem::path path)
      : output_(std::move(output)), path_(std::move(path)), lock_(path_) {}

  std::filesystem::path output_;
  std::filesystem::path path_;
  FolderLock lock_;
};

}  // namespace memplan::compiling
