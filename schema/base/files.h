#pragma once

#include <string>

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

namespace memplan {

// The failure of the last system call on `path`.
absl::Status file_error(absl::string_view action, const std::string& path);

// Refuses files of 2 GiB and more.
absl::StatusOr<std::string> read_file(const std::string& path);

// Readers of `path` see the old contents or the new ones, never a part. A link is followed, and a
// device or pipe is written to, not replaced.
absl::Status write_file_atomically(const std::string& path, absl::string_view contents);

}  // namespace memplan
