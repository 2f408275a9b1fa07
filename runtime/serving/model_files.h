#pragma once

#include "runtime/serving/cache_entry.h"
#include "schema/compiled/stored_file.h"
#include "schema/onnx/model_source.h"

namespace memplan::serving {

// A model as it was when its session was made. A session compiles, and opens stock ONNX Runtime,
// long after that. By then the model's files may have been replaced, so both use a copy in the
// cache.
class ModelFiles {
 public:
  // An error if it is no ONNX model. Its bytes, if it is in memory, must outlive the result.
  static absl::StatusOr<ModelFiles> read(const ModelSource& source);

  Bytes bytes() const;
  std::string key() const;  // Of all its contents.
  std::string name() const { return path_.empty() ? "a model in memory" : path_.string(); }
  const Path& path() const { return path_; }  // Empty for a model in memory.
  bool lies_in(const Path& folder) const;
  bool is_unchanged() const;  // By the times of its own file.

  Path copy_in(const CacheEntry& entry) const {
    return entry.folder() / "model" / files_.front().name;
  }
  bool seems_copied(const CacheEntry& entry) const;  // By their sizes.
  // For the entry's writer. A copy that is missing or damaged is made again.
  absl::Status ensure_copy(const CacheEntry& entry, const Path& work) const;

 private:
  ModelFiles() = default;

  Path path_;
  absl::string_view bytes_;
  std::vector<StoredFile> files_;  // Its own, and then those of its external data.
  std::string stamp_;
};

// Of a file's identity and times.
std::string stamp_of(const Path& file);

}  // namespace memplan::serving
