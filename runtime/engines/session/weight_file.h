#pragma once

#include <sys/stat.h>

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include <absl/status/statusor.h>

#include "schema/onnx/tensor_data.h"

namespace memplan::session {

// A file from which a running session reads weights. Thread-safe once it is in use.
class WeightFile {
 public:
  // For one that ONNX Runtime maps by itself.
  static absl::StatusOr<std::shared_ptr<WeightFile>> watch(const std::string& path);
  static absl::StatusOr<std::shared_ptr<WeightFile>> map(const std::string& path);

  WeightFile(const WeightFile&) = delete;
  WeightFile& operator=(const WeightFile&) = delete;
  ~WeightFile();

  absl::StatusOr<const std::byte*> bytes_at(FileRange range) const;
  // False if this process could write over the file without being able to copy the weights first.
  bool can_be_kept() const { return can_be_kept_; }
  void keep(FileRange range);  // Says that the session goes on reading those bytes.
  // Unmaps the pages that loading has read. Those that are needed come back from the page cache.
  // It is an error if the file was written to meanwhile.
  absl::Status end_loading() const;

  // An error if the bytes that the session reads may no longer be those that it loaded.
  absl::Status check_unchanged();

 private:
  friend class LeaseKeeper;
  explicit WeightFile(std::string path) : path_(std::move(path)) {}
  bool has_changed() const;
  void copy_kept_ranges();

  const std::string path_;
  int descriptor_ = -1;
  struct stat as_loaded_{};
  std::byte* data_ = nullptr;
  bool can_be_kept_ = false;
  // These three belong to the keeper's lock.
  std::map<Bytes, Bytes> kept_;  // Ends by starts, in whole pages.
  int lease_ = -1;
  bool is_copied_ = false;
  std::atomic<bool> is_safe_ = false;  // It is leased, or has been copied.
  std::atomic<bool> lost_lease_in_fork_ = false;
};

}  // namespace memplan::session
