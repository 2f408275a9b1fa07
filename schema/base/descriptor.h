#pragma once

#include <unistd.h>

#include <string>
#include <utility>

#include <absl/status/status.h>

namespace memplan {

// An open file, or none. It is closed with this object.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), origin_(other.origin_) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    std::swap(origin_, other.origin_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  // It names the same file, whatever has become of the file's own name.
  std::string path() const { return "/proc/self/fd/" + std::to_string(number_); }

 private:
  struct Origin {
    pid_t process = 0;
    dev_t device = 0;
    ino_t inode = 0;
  };

  static Origin origin_of(int number);

  int number_ = -1;
  Origin origin_;
};

// A new file without a name, so that nothing of it outlasts its readers. It is in memory if
// `folder` is empty. This takes nothing from the heap, so an allocator may call it.
Descriptor unnamed_file(const char* folder);

// Copies all of a file, wherever its descriptor stands.
absl::Status copy_contents(int from, int to);

// Whether its files take memory, as those on tmpfs do.
bool is_in_memory(const std::string& folder);
// A folder for large temporary files that is on a disk, and can be written. Empty if there is none.
std::string folder_on_disk(const std::string& last_resort);

}  // namespace memplan
