#pragma once

#include <set>

#include "runtime/ort/mapped_view.h"
#include "runtime/serving/cache/shared_folders.h"
#include "runtime/weights/held_file.h"
#include "schema/compiled/stored_file.h"
#include "serving_generated.h"

namespace memplan::serving {

// A path that is good for as long as this lives.
struct Place {
  std::string path;
  std::shared_ptr<const void> holder = nullptr;
};

// A model as it was when its session was made. It is compiled, and opened in stock ONNX Runtime,
// long after that, when its files may have been replaced. So they are held, unless it is small.
// Thread-safe.
class ModelFiles {
 public:
  // An error if it is no ONNX model. A file without a name is made in `spare_folder` if need be.
  static absl::StatusOr<ModelFiles> read(const ModelSource& source, std::string spare_folder);

  Bytes bytes() const;
  // Whether stock ONNX Runtime holds it in about the memory that a Session takes itself.
  bool is_small() const;
  std::string key() const;  // Of all its contents, and of nothing else.
  const std::string& name() const { return name_; }
  bool is_unchanged() const;  // By the times of its own file.
  void hold();                // Also if it is small. It is not thread-safe.
  void hold_after_fork() const;

  // Whoever reads them must compare their checksums.
  struct Open {
    std::vector<message::FileT> files;  // Its own comes first.
    std::vector<std::shared_ptr<session::HeldFile>> holders = {};
    std::shared_ptr<WorkFolder> copy = nullptr;

    session::ModelPaths paths() const;
    absl::StatusOr<onnx::ModelProto> parse() const;  // Without its weights.
  };
  absl::StatusOr<Open> open() const { return open_files(/*are_held=*/true); }
  // ONNX Runtime maps only files that have a name, so these may be copies.
  absl::StatusOr<Open> open_named() const;
  absl::StatusOr<Place> intact_path() const;

  bool is_random = false;
  bool has_convolutions = false;
  std::set<std::string> defaults;  // The inputs that have one.

 private:
  ModelFiles() = default;
  absl::StatusOr<Open> open_files(bool are_held) const;
  absl::StatusOr<Open> copy_of(Open opened) const;
  void note_traits(const onnx::ModelProto& proto);

  std::string name_;
  Path path_;          // Empty for a model in memory.
  std::string bytes_;  // Of one in memory that is not held.
  std::string spare_folder_;
  std::string stamp_;
  std::vector<StoredFile> files_;
  std::vector<std::shared_ptr<session::HeldFile>> holders_;
};

std::string name_of_model(const ModelSource& source);

// Returns the path of the model's copy in that folder. DataLoss if it has changed.
absl::StatusOr<Path> copy_model(const std::vector<message::FileT>& files, const Path& folder);

}  // namespace memplan::serving
