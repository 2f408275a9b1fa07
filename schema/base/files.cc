#include "schema/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>

#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

constexpr std::size_t kMaxFileBytes = (std::size_t{1} << 31) - 2;
constexpr std::size_t kHeadBytes = 1 << 20;
constexpr int kMostLinks = 40;

bool write_all(int file, absl::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = ::write(file, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) contents.remove_prefix(written);
  }
  return true;
}

}  // namespace

absl::Status file_error(absl::string_view action, const std::string& path) {
  const int error = errno;
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
          absl::StrCat(printable(path), ": cannot ", action, ": ",
                       std::generic_category().message(error))};
}

absl::StatusOr<std::string> read_file(const std::string& path, HeadCheck check_head) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return file_error("open", path);
  const absl::Cleanup close_file = [file] { ::close(file); };
  struct stat info{};
  if (::fstat(file, &info) != 0) return file_error("read", path);
  std::string contents;
  std::array<char, 16384> chunk{};
  while (const ssize_t count = ::read(file, chunk.data(), chunk.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return file_error("read", path);
    const bool lacked_head = contents.size() < kHeadBytes;
    contents.append(chunk.data(), count);
    if (contents.size() < kHeadBytes) continue;
    if (lacked_head && check_head != nullptr)
      MEMPLAN_RETURN_IF_ERROR(with_context(printable(path), check_head(contents)));
    if (std::max<std::size_t>(contents.size(), info.st_size) > kMaxFileBytes)
      return invalid(printable(path), ": the file is over 2 GiB");
  }
  return contents;
}

std::optional<int> descriptor_named(const std::string& path) {
  std::error_code error;
  std::filesystem::path link = std::filesystem::absolute(path, error);
  for (int followed = 0; followed < kMostLinks && !error; ++followed) {
    int descriptor = 0;
    if (absl::SimpleAtoi(link.filename().string(), &descriptor) &&
        std::filesystem::equivalent(link.parent_path(), "/proc/self/fd", error))
      return descriptor;
    link = link.parent_path() / std::filesystem::read_symlink(link, error);
  }
  return std::nullopt;
}

absl::Status write_file_atomically(const std::string& path, absl::string_view contents) {
  return write_file_atomically(path, [&](const ByteSink& sink) { return sink(contents); });
}

absl::Status write_file_atomically(const std::string& path,
                                   absl::FunctionRef<absl::Status(const ByteSink&)> produce) {
  const auto write_to = [&](int file) {
    return produce([&](absl::string_view part) {
      return write_all(file, part) ? absl::OkStatus() : file_error("write", path);
    });
  };
  if (const std::optional<int> open = descriptor_named(path)) return write_to(*open);
  struct stat existing{};
  const bool exists = ::stat(path.c_str(), &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    const int file = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (file < 0) return file_error("write", path);
    const absl::Cleanup close_file = [file] { ::close(file); };
    return write_to(file);
  }

  std::error_code unresolved;
  const std::filesystem::path resolved = std::filesystem::canonical(path, unresolved);
  const std::string target = unresolved ? path : resolved.string();
  const std::string temporary =
      absl::StrCat(target, ".", absl::Hex(std::random_device()()), ".tmp");
  const int file = ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return file_error("write", path);
  const absl::Cleanup close_file = [file] { ::close(file); };
  if (exists) ::fchmod(file, existing.st_mode & 0777);
  absl::Status status = write_to(file);
  if (status.ok() && (::fsync(file) != 0 || ::rename(temporary.c_str(), target.c_str()) != 0))
    status = file_error("write", path);
  if (!status.ok()) ::unlink(temporary.c_str());
  return status;
}

}  // namespace memplan
