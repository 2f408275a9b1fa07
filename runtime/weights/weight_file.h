#pragma once

#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "runtime/weights/file_mappings.h"
#include "runtime/weights/weight_signals.h"
#include "schema/base/descriptor.h"
#include "schema/base/files.h"

namespace memplan::session {

// A file from which a session reads weights. Thread-safe once its loading has ended.
class WeightFile final : WriteListener {
 public:
  static absl::StatusOr<std::shared_ptr<WeightFile>> open(const std::string& path);
  ~WeightFile() override;

  // While it is loaded:
  absl::StatusOr<std::uint64_t> checksum();  // Another thread may work it out meanwhile.
  absl::StatusOr<const std::byte*> bytes_at(FileRange range) const;
  // Unmaps the pages that have been read. Those that are needed come back from the page cache.
  void drop_pages() const;
  void keep(FileRange range);  // Says that the session goes on reading those bytes.
  // The same for the mappings that ONNX Runtime makes of the file in `make_session`, until the
  // owner is forgotten. Both need ProcessLocks::loading, which keeps other sessions' apart.
  absl::Status keep_mappings(const void* owner, absl::FunctionRef<absl::Status()> make_session);
  void forget_mappings(const void* owner);
  // While `make_session` runs, and on its thread: unmaps the pages that it has read so far.
  void drop_pages_of_new_mappings() const;
  bool is_still_at_its_path() const;
  std::string lasting_path() const;  // It names this very file, for as long as this lives.
  // An error if the file was written to meanwhile.
  absl::Status end_loading();

  std::uint64_t identity() const;  // The same for all that have this very file open.
  FileRange all_bytes() const { return {0, as_opened_.st_size}; }
  // Where an owner has that range mapped. The session's own mapping belongs to the file itself.
  std::vector<FileMapping> pages_of(const void* owner, FileRange range) const;
  void read_ahead(const FileMapping& pages) const;  // It does not wait for the disk.
  // These unmap pages that are kept, which come back when they are read. Private copies stay.
  void let_go(const FileMapping& pages) const;
  void let_go(FileRange range) const;  // In every mapping.

  // An error while the bytes that the session reads are not those that it loaded. If two calls give
  // the same number, they have been right all the time between.
  absl::StatusOr<std::int64_t> check();

 private:
  using Clock = std::chrono::steady_clock;
  enum class Guard : std::uint8_t {
    kWritersWait,  // The ranges are mapped, and a writer would have to wait.
    kCopies,       // They are private copies.
    kWatching,     // They are mapped, and nothing holds a writer up.
  };

  explicit WeightFile(std::string path) : path_(std::move(path)) {}

  bool has(const FileMapping& mapping) const override;
  void on_any_writer() override;
  bool on_bus_error(const void* address) override;
  void on_fork() override;

  FileMapping whole() const;
  std::uint64_t stamp() const;
  // The rest need the lock.
  absl::StatusOr<std::vector<FileMapping>> new_mappings() const;
  bool try_to_hold();
  bool has_loaded_contents();
  bool copy_ranges();
  void make_copies();
  bool map_ranges();
  absl::Status settle();

  const std::string path_;
  Descriptor descriptor_;
  struct stat as_opened_{};
  std::byte* data_ = nullptr;
  std::optional<std::uint64_t> checksum_;

  // These change only under ProcessLocks::weights.
  std::multimap<const void*, FileMapping> ranges_;  // By owner.
  std::vector<FileMapping> earlier_mappings_;       // Those from before `make_session`.
  bool is_loading_ = true;
  bool is_open_for_writing_ = false;  // At the latest try to hold it.
  std::uint64_t wrong_stamp_ = 0;     // The latest with which the file had other contents.
  std::atomic<int> hold_ = -1;
  std::atomic<Guard> guard_ = Guard::kWatching;
  std::atomic<std::uint64_t> right_stamp_ = 0;
  std::atomic<bool> has_unmapped_ranges_ = false;  // Some are copies, or zeros.
  std::atomic<Clock::time_point> next_try_to_hold_;
  std::atomic<std::int64_t> changes_ = 0;
};

// The weight files of a session, from the start of one run.
class WeightWatch {
 public:
  static absl::StatusOr<WeightWatch> start(absl::Span<const std::shared_ptr<WeightFile>> files);

  // Not OK if the run may have read other bytes. Aborted means that they are right again.
  absl::Status confirm() const;

 private:
  absl::Span<const std::shared_ptr<WeightFile>> files_;
  std::int64_t changes_ = 0;
};

}  // namespace memplan::session
