#pragma once

#include <cstddef>
#include <string>

namespace memplan {

// While this lasts, the large blocks that its thread takes on the host lie in files without names.
// Linux can write those out when memory is short, so they are no part of what a container must be
// given. They must never hold a client's request.
class Spill {
 public:
  // The folder is on a disk. An empty one suspends an outer Spill.
  explicit Spill(std::string folder);
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  // A block to munmap(). Null if it is small, the thread has no Spill, or the disk is full.
  static void* map(std::size_t bytes);

 private:
  const std::string folder_;
  const Spill* outer_;
};

}  // namespace memplan
