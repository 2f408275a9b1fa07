#pragma once

#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/datum_type.h>

// A file's mappings in this process. Each way to replace one is atomic for the kernels that read it
// meanwhile.
#include "schema/base/files.h"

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
  FileMapping part(FileRange range) const;  // The pages that it has of those bytes of the file.
  bool operator==(const FileMapping&) const = default;
};

// All those of the file that is mapped at `example`, whoever has made them.
absl::StatusOr<std::vector<FileMapping>> mappings_like(const void* example);

bool map_from_file(const FileMapping& mapping, int descriptor);
bool map_zeros(const FileMapping& mapping);

// These only spare the faults, and so may fail. A fault maps its neighbours too, so the second
// takes a few pages as private copies, which have none.
void map_pages_now(const FileMapping& pages);
void map_only_those_pages(const FileMapping& pages);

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
