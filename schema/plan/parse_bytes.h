#pragma once

#include <absl/status/statusor.h>

#include <memplan/datum_type.h>

namespace memplan {

// "4096", "64MiB", "1.5 GB".
absl::StatusOr<Bytes> parse_bytes(absl::string_view text);

}  // namespace memplan
