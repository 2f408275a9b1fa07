#pragma once

#include "runtime/bind/open_sessions.h"

namespace memplan::session {

// The files from which one model's weights are read while it is loaded.
class LoadingFiles {
 public:
  explicit LoadingFiles(std::shared_ptr<WeightFile> folder_file)
      : folder_file_(std::move(folder_file)) {}

  absl::StatusOr<std::shared_ptr<WeightFile>> open(const std::string& path);
  absl::Status end_loading() const;  // But for the folder's file, which may have more graphs.

 private:
  const std::shared_ptr<WeightFile> folder_file_;
  std::map<std::string, std::shared_ptr<WeightFile>> files_;  // By path.
};

// Lists each of the graphs' movable weights once, and notes its index in `opened`.
absl::StatusOr<std::vector<StoredWeight>> store_movable_weights(
    absl::Span<const GraphWithWeights> graphs, LoadingFiles& files, OpenSessions& opened);

}  // namespace memplan::session
