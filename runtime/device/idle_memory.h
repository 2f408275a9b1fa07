#pragma once

#include <memory>
#include <optional>

#include "runtime/device/budget.h"

// Gives the host's pages back once nothing has needed them for a while. Addresses stay reserved and
// charged to their budget, so the next use cannot fail; it only takes page faults.
namespace memplan::internal {

// Less than this is not worth a system call, or the faults afterwards.
inline constexpr Bytes kLeastBytesToGiveBack = Bytes{256} << 10;

// Drops the contents of the whole pages within the range.
void give_pages_back(std::byte* data, Bytes bytes);

// How many bytes of a cache were needed lately. It is used under the cache's lock.
class RecentUse {
 public:
  // One that is not enabled never has its cache called.
  explicit RecentUse(bool is_enabled);

  bool is_new_peak(Bytes bytes) const { return bytes > peak_; }
  // From now on, a thread calls the cache's give_back_unused() once a period.
  void note_peak(Bytes bytes, const std::weak_ptr<Cache>& cache);

  // For give_back_unused(). Returns the bytes to keep, if clearly more than that has been touched.
  std::optional<Bytes> end_period(Bytes in_use);
  // What give_back_unused() must return.
  bool keeps_watching();

 private:
  Bytes peak_;  // Of this period.
  Bytes earlier_peak_ = 0;
  Bytes touched_ = 0;
  bool is_watched_ = false;
};

}  // namespace memplan::internal
