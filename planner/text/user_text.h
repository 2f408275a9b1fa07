#pragma once

#include <string>

#include <absl/status/statusor.h>
#include <absl/strings/string_view.h>

#include <memplan/datum_type.h>

namespace memplan {

// A file as editors and spreadsheets save it, as UTF-8 without a byte order mark. UTF-16 is
// converted, and so is text that is not valid UTF-8, which is taken for Windows-1252.
absl::StatusOr<std::string> decode_text_file(absl::string_view bytes);

// "4096", "64MiB", "1.5 GB".
absl::StatusOr<Bytes> parse_bytes(absl::string_view text);

}  // namespace memplan
