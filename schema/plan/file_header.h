#pragma once

#include <cstdint>
#include <string>

#include <absl/status/status.h>

#include <memplan/schema.h>

namespace memplan {

// A FlatBuffer whose root starts with the fields of Header in plan.fbs.
struct FileKind {
  const char* identifier;
  const char* noun;  // For messages, as is the verb that makes one.
  const char* verb;
  std::uint32_t newest_version;
};

inline constexpr FileKind kPlanFile = {"MPLN", "plan", "plan", kFormatVersion};

// What to write in those fields. FlatBuffers would leave a zero out.
inline constexpr int kStampedLater = 1;

// Stamps the version, size and checksum into a finished FlatBuffer.
void seal_file(std::string& file_bytes, std::uint32_t format_version);

// Checks the identifier, size, checksum and version, in that order.
absl::Status check_header(const std::string& file_bytes, const FileKind& kind);

// The first of those checks, for which the start of the file is enough.
absl::Status check_identifier(absl::string_view file_bytes, const FileKind& kind);

}  // namespace memplan
