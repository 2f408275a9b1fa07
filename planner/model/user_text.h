#pragma once

#include <string>

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <memplan/datum_type.h>

namespace memplan {

// A text file without its byte order mark. UTF-16 becomes UTF-8; other bytes pass through
// unchanged.
absl::StatusOr<std::string> decode_text_file(absl::string_view bytes);

// Refuses a file that its first bytes show not to be text.
absl::Status check_text_head(absl::string_view head);

}  // namespace memplan
