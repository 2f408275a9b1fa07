#include "runtime/ort/loading_memory.h"

#include <sys/mman.h>

#include "schema/base/errors.h"

namespace memplan::session {

Bytes LoadingMemory::kept_bytes() const {
  Bytes sum = 0;
  for (const auto& [block, bytes] : kept_) sum += bytes;
  return sum;
}

// A kernel allocates a weight's prepacked form before it reads that weight.
absl::StatusOr<DeviceTensor> LoadingMemory::allocate(Bytes bytes, bool is_lasting) {
  constexpr Bytes kBytesBetweenLettingGo = Bytes{2} << 20;
  if (since_letting_go_ >= kBytesBetweenLettingGo && !passing_.empty()) {
    page_out(std::exchange(resident_, {}));
    for (const std::shared_ptr<WeightFile>& file : passing_) file->drop_pages_of_new_mappings();
    since_letting_go_ = 0;
  }
  since_letting_go_ += bytes;
  MEMPLAN_ASSIGN_OR_RETURN(DeviceTensor block, allocate_(bytes, is_lasting));
  kept_[block.data()] = resident_[block.data()] = bytes;
  return block;
}

bool LoadingMemory::take_back(const void* block) {
  kept_.erase(block);
  resident_.erase(block);
  return false;
}

void page_out(const std::map<const void*, Bytes>& blocks) {
  for (const auto& [block, bytes] : blocks) madvise(const_cast<void*>(block), bytes, MADV_PAGEOUT);
}

}  // namespace memplan::session
