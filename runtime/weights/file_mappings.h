#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/datum_type.h>

// A file's mappings in this process. Each way to replace one is atomic for the kernels that read it
// meanwhile.
namespace memplan::session {

// In whole pages.
struct FileMapping {
  std::byte* start = nullptr;
  Bytes bytes = 0;
  Bytes offset = 0;  // In the file.

  bool contains(const void* address) const { return start <= address && address < start + bytes; }
  bool overlaps(const FileMapping& other) const {
    return start < other.start + other.bytes && other.start < start + bytes;
  }
  bool operator==(const FileMapping&) const = default;
};

// All those of the file that is mapped at `example`, whoever has made them.
absl::StatusOr<std::vector<FileMapping>> mappings_like(const void* example);

bool map_from_file(const FileMapping& mapping, int descriptor);
bool map_zeros(const FileMapping& mapping);

// Memory of the process's own, with what the file holds now for that mapping.
class PrivateCopy {
 public:
  PrivateCopy(const FileMapping& mapping, int descriptor);
  PrivateCopy(const PrivateCopy&) = delete;
  PrivateCopy& operator=(const PrivateCopy&) = delete;
  ~PrivateCopy();

  // False if the copy could not be made.
  bool replace_mapping();

 private:
  FileMapping mapping_;
  void* data_;
  bool is_read_ = false;
};

}  // namespace memplan::session
