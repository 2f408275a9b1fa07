#include "runtime/weights/file_mappings.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <sstream>

#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::session {

// Files are told apart as the list itself names them, since on some file systems stat() gives
// another device.
absl::StatusOr<std::vector<FileMapping>> mappings_like(const void* example) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::string text, read_file("/proc/self/maps"));
  std::vector<std::pair<std::string, FileMapping>> all;
  std::istringstream lines(text);
  for (std::string rest; lines.peek() != EOF; std::getline(lines, rest)) {
    std::uintptr_t start = 0;
    std::uintptr_t end = 0;
    Bytes offset = 0;
    char dash = 0;
    std::string permissions;
    std::string device;
    std::string inode;
    if (!(lines >> std::hex >> start >> dash >> end >> permissions >> offset >> device >> inode))
      return absl::InternalError("/proc/self/maps has a line of an unknown form");
    if (inode != "0") {
      all.push_back({absl::StrCat(device, " ", inode),
                     {std::bit_cast<std::byte*>(start), static_cast<Bytes>(end - start), offset}});
    }
  }
  const auto own =
      std::ranges::find_if(all, [&](const auto& entry) { return entry.second.contains(example); });
  std::vector<FileMapping> alike;
  for (const auto& [file, mapping] : all) {
    if (own != all.end() && file == own->first) alike.push_back(mapping);
  }
  return alike;
}

FileMapping FileMapping::part(FileRange range) const {
  const Bytes page = getpagesize();
  const Bytes first = std::clamp(range.offset / page * page, offset, offset + bytes);
  const Bytes end = std::clamp(round_up(range.offset + range.length, page), first, offset + bytes);
  return {start + (first - offset), end - first, first};
}

void map_pages_now(const FileMapping& pages) {
  madvise(pages.start, pages.bytes, MADV_POPULATE_READ);
}

void map_only_those_pages(const FileMapping& pages) {
  madvise(pages.start, pages.bytes, MADV_POPULATE_WRITE);
}

bool map_from_file(const FileMapping& mapping, int descriptor) {
  return mmap(mapping.start, mapping.bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor,
              mapping.offset) != MAP_FAILED;
}

bool map_zeros(const FileMapping& mapping) {
  return mmap(mapping.start, mapping.bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1,
              0) != MAP_FAILED;
}

// A copy on write would not do, since truncating a file takes such copies away too.
PrivateCopy::PrivateCopy(const FileMapping& mapping, int descriptor)
    : mapping_(mapping),
      data_(mmap(nullptr, mapping.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                 0)) {
  if (data_ == MAP_FAILED) return;
  for (Bytes done = 0; !is_read_;) {
    const ssize_t count = pread(descriptor, static_cast<std::byte*>(data_) + done,
                                mapping.bytes - done, mapping.offset + done);
    if (count < 0 && errno != EINTR) return;
    done += std::max<ssize_t>(count, 0);
    is_read_ = count == 0 || done == mapping.bytes;
  }
}

PrivateCopy::~PrivateCopy() {
  if (data_ != MAP_FAILED) munmap(data_, mapping_.bytes);
}

bool PrivateCopy::replace_mapping() {
  if (!is_read_ || mremap(data_, mapping_.bytes, mapping_.bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                          mapping_.start) == MAP_FAILED)
    return false;
  data_ = MAP_FAILED;
  return true;
}

}  // namespace memplan::session
