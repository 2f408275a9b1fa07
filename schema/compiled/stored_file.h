#pragma once

#include <cstdint>
#include <string>

#include <absl/status/statusor.h>

#include <memplan/datum_type.h>

namespace memplan {

// A file of a compiled folder, as its manifest lists it.
struct StoredFile {
  std::string name;
  Bytes bytes = 0;
  std::uint64_t checksum = 0;
};

std::uint64_t checksum_of_bytes(absl::string_view bytes);
std::pair<std::uint64_t, std::uint64_t> wide_checksum_of_bytes(absl::string_view bytes);
// The first of those, for all that an open file holds. An error names `path`.
absl::StatusOr<std::uint64_t> checksum_of_file(int descriptor, const std::string& path);

// These read the file a part at a time. The second fails if it is not as listed.
absl::StatusOr<StoredFile> describe_stored_file(const std::string& folder, const std::string& name);
absl::Status check_stored_file(const std::string& folder, const StoredFile& file);
// The two parts of that check.
absl::Status check_size_of(const std::string& folder, const StoredFile& file);
absl::Status check_checksum(const StoredFile& file, std::uint64_t found);

absl::StatusOr<std::string> read_stored_file(const std::string& folder, const StoredFile& file);
absl::StatusOr<StoredFile> write_stored_file(const std::string& folder, const std::string& name,
                                             absl::string_view contents);

}  // namespace memplan
