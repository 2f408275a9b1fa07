#pragma once

#include <atomic>
#include <filesystem>

#include <absl/functional/function_ref.h>

#include <memplan/device_stream.h>

#include "runtime/serving/messages.h"

namespace memplan::serving {

using Path = std::filesystem::path;

// One model's folder in the cache, which any number of threads and processes use at once.
class CacheEntry {
 public:
  // `key` is all that its contents depend on. Nothing is made yet.
  CacheEntry(const Path& cache, absl::string_view key);
  CacheEntry(const CacheEntry&) = delete;
  CacheEntry& operator=(const CacheEntry&) = delete;
  ~CacheEntry();

  const Path& folder() const { return folder_; }
  // Makes the folder, and keeps `memplan cache` from removing it for as long as this lives.
  absl::Status hold();

  // Waits for other writers, and gives an empty folder to work in.
  absl::Status write_alone(const WaitLimit& limit,
                           absl::FunctionRef<absl::Status(const Path& work)> write) const;
  absl::Status write(const std::string& name, absl::string_view contents, const Path& work) const;
  std::optional<std::string> read(
      const std::string& name) const;  // Unless it is missing or damaged.

  std::vector<Note> read_notes(const std::string& name) const;
  // Keeps the latest so many. Notes only save time, so this does not wait for another writer, and
  // it is no error if they cannot be written.
  void add_note(const std::string& name, Note note, std::size_t most) const;

 private:
  absl::Status make_folders() const;

  const Path folder_;
  std::atomic<int> held_ = -1;
};

// For the owner alone.
absl::Status make_private_folder(const Path& path);
absl::Status write_private_file(const Path& path, absl::Span<const absl::string_view> parts);

}  // namespace memplan::serving
