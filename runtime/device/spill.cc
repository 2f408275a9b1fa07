#include <memplan/spill.h>

#include <fcntl.h>
#include <sys/mman.h>

#include "schema/base/descriptor.h"

namespace memplan {
namespace {

constexpr std::size_t kLeastBytesToSpill = std::size_t{128} << 10;  // Each block costs a file.

thread_local const Spill* innermost_spill = nullptr;

}  // namespace

Spill::Spill(std::string folder)
    : folder_(std::move(folder)), outer_(std::exchange(innermost_spill, this)) {}

Spill::~Spill() { innermost_spill = outer_; }

// Its room is taken now, since a full disk would later show only as SIGBUS.
void* Spill::map(std::size_t bytes) {
  if (bytes < kLeastBytesToSpill || innermost_spill == nullptr || innermost_spill->folder_.empty())
    return nullptr;
  const Descriptor file = unnamed_file(innermost_spill->folder_.c_str());
  if (!file || posix_fallocate(file.get(), 0, static_cast<off_t>(bytes)) != 0) return nullptr;
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  return block != MAP_FAILED ? block : nullptr;
}

}  // namespace memplan
