#pragma once

#include <cstdint>
#include <string>

#include <absl/status/status.h>

namespace memplan {

// Stamps the version, size and checksum into a finished FlatBuffer.
void seal_plan_file(std::string& file_bytes, std::uint32_t format_version);

// Checks the identifier, size, checksum and version, in that order.
absl::Status check_plan_header(const std::string& file_bytes);

// The first of those checks, for which the start of the file is enough.
absl::Status check_plan_identifier(absl::string_view file_bytes);

}  // namespace memplan
