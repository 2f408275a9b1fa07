#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

namespace memplan {

struct FileRange {
  std::int64_t offset = 0;
  std::int64_t length = 0;
};

// The failure of the last system call on `path`.
absl::Status file_error(absl::string_view action, const std::string& path);

// Refuses files of 2 GiB and more. `check_head` sees the start of a large file before the rest is
// read, so that one of another kind is refused at once.
using HeadCheck = absl::Status (*)(absl::string_view head);
absl::StatusOr<std::string> read_file(const std::string& path, HeadCheck check_head = nullptr);

// The open descriptor that a path such as /dev/stdout stands for.
std::optional<int> descriptor_named(const std::string& path);

// Readers of `path` see the old contents or the new ones, never a part. A link is followed. A
// device, a pipe or an open descriptor is written to, not replaced.
absl::Status write_file_atomically(const std::string& path, absl::string_view contents);
// The same for contents that are given to a sink a part at a time.
using ByteSink = absl::FunctionRef<absl::Status(absl::string_view)>;
absl::Status write_file_atomically(const std::string& path,
                                   absl::FunctionRef<absl::Status(const ByteSink&)> produce);

}  // namespace memplan
