#include "schema/compiled/stored_file.h"

#include <absl/cleanup/cleanup.h>

#include <filesystem>

#define XXH_NO_INLINE_HINTS 1  // GCC cannot follow them at -Og.
#define XXH_INLINE_ALL
#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

absl::Status damaged(const StoredFile& file, absl::string_view how) {
  return absl::DataLossError(absl::StrCat("the folder is damaged: ", quote(file.name), " ", how,
                                          "; copy it again, or compile again"));
}

}  // namespace

absl::Status check_checksum(const StoredFile& file, std::uint64_t found) {
  return found == file.checksum ? absl::OkStatus() : damaged(file, "does not match its checksum");
}

std::uint64_t checksum_of_bytes(absl::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::pair<std::uint64_t, std::uint64_t> wide_checksum_of_bytes(absl::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

absl::StatusOr<std::uint64_t> checksum_of_file(int descriptor, const std::string& path) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  std::string part(std::size_t{120} << 10, '\0');  // It stays in the processor's cache.
  Bytes done = 0;
  while (const ssize_t count = ::pread(descriptor, part.data(), part.size(), done)) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return file_error("read", path);
    XXH3_64bits_update(&state, part.data(), count);
    done += count;
  }
  return XXH3_64bits_digest(&state);
}

absl::StatusOr<StoredFile> describe_stored_file(const std::string& folder,
                                                const std::string& name) {
  const std::string path = folder + "/" + name;
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return file_error("open", path);
  const absl::Cleanup close_file = [file] { ::close(file); };
  MEMPLAN_ASSIGN_OR_RETURN(const std::uint64_t checksum, checksum_of_file(file, path));
  return StoredFile{name, ::lseek(file, 0, SEEK_END), checksum};
}

absl::Status check_size_of(const std::string& folder, const StoredFile& file) {
  std::error_code error;
  const auto bytes =
      static_cast<Bytes>(std::filesystem::file_size(folder + "/" + file.name, error));
  if (error) return damaged(file, "cannot be read: " + error.message());
  if (bytes != file.bytes)
    return damaged(file, absl::StrCat("has ", bytes, " bytes, and should have ", file.bytes));
  return absl::OkStatus();
}

absl::Status check_stored_file(const std::string& folder, const StoredFile& file) {
  MEMPLAN_RETURN_IF_ERROR(check_size_of(folder, file));
  MEMPLAN_ASSIGN_OR_RETURN(const StoredFile found, describe_stored_file(folder, file.name));
  return check_checksum(file, found.checksum);
}

absl::StatusOr<std::string> read_stored_file(const std::string& folder, const StoredFile& file) {
  MEMPLAN_RETURN_IF_ERROR(check_size_of(folder, file));
  MEMPLAN_ASSIGN_OR_RETURN(std::string contents, read_file(folder + "/" + file.name));
  MEMPLAN_RETURN_IF_ERROR(check_checksum(file, checksum_of_bytes(contents)));
  return contents;
}

absl::StatusOr<StoredFile> write_stored_file(const std::string& folder, const std::string& name,
                                             absl::string_view contents) {
  MEMPLAN_RETURN_IF_ERROR(write_file_atomically(folder + "/" + name, contents));
  return StoredFile{name, std::ssize(contents), checksum_of_bytes(contents)};
}

}  // namespace memplan
