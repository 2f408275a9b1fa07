#pragma once

#include "runtime/serving/cache/messages.h"
#include "runtime/serving/cache/shared_folders.h"

namespace memplan::serving {

// One model's folder in a cache, which any number of threads and processes use at once. For as long
// as this lives, `memplan cache` does not remove it.
class CacheEntry {
 public:
  using Held = std::shared_ptr<const CacheEntry>;

  // An error unless it is this user's or root's, and nobody else can write anything in it.
  static absl::StatusOr<Held> open(const Path& path);
  // One of this user's, which is made if need be. With a `home`, it lies there and goes with it.
  static absl::StatusOr<Held> make(const Path& path, std::unique_ptr<WorkFolder> home = nullptr);
  CacheEntry(Descriptor folder, Path path, std::unique_ptr<WorkFolder> home = nullptr)
      : folder_(std::move(folder)), path_(std::move(path)), home_(std::move(home)) {}

  const Descriptor& descriptor() const { return folder_; }
  Path folder() const { return folder_.path(); }  // It names this very folder.
  const Path& path() const { return path_; }      // That is checked with a MoveWitness.
  bool is_own() const;
  bool is_temporary() const { return home_ != nullptr; }
  // As the umask allows, and the same for its cache.
  void let_others_read() const;

  absl::Status write(const std::string& name, absl::string_view contents) const;
  // Nothing if it is missing or damaged.
  std::optional<std::string> read(const std::string& name) const;

  std::vector<Note> read_notes(const std::string& name) const;
  // Keeps the latest so many. Notes only save time, so it is no error if one is lost.
  void add_note(const std::string& name, Note note, std::size_t most) const;

 private:
  const Descriptor folder_;
  const Path path_;
  const std::unique_ptr<WorkFolder> home_;
};

// What a compiler locks while it works for the entry, and where it tells of the rows.
inline constexpr const char* kClaimName = "lock";
inline constexpr const char* kRowsName = "rows";
// Two notes: the model's name, and its settings.
inline constexpr const char* kAboutName = "about";

}  // namespace memplan::serving
