#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "runtime/device/backend.h"
#include "runtime/device/budget.h"

namespace memplan::internal {

// One allocation from a device, charged to a budget for as long as it lives.
class Allocation {
 public:
  struct Source {
    Backend* backend = nullptr;
    std::shared_ptr<Budget> budget;  // May be null.
    Bytes alignment = kDeviceAlignment;
    // For host memory that kernels sweep through. It is then resident in steps of 2 MiB.
    bool wants_huge_pages = false;
    std::shared_ptr<std::atomic<std::int64_t>> frees = nullptr;  // If set, it counts them.
  };
  enum class OnShortage : std::uint8_t { kFail, kReleaseIdleMemory };

  // Holds nothing if `bytes` is 0.
  static absl::StatusOr<std::unique_ptr<Allocation>> create(const Source& source, Bytes bytes,
                                                            OnShortage on_shortage);

  // Addresses without memory, until hold() is called. Null if they cannot be reserved.
  static std::unique_ptr<Allocation> reserve(const Source& source, Bytes bytes);
  bool can_hold(Bytes bytes) const { return range_ != nullptr && bytes <= bytes_; }
  // Gives the first `bytes` memory, and takes it from the rest. The budget is not charged for
  // `untouched` of them, which the host leaves without memory.
  absl::Status hold(Bytes bytes, Bytes untouched);

  // Frees the memory once the fences have passed, waiting for streams. Memory that a graph still
  // holds is set aside, and freed by a later call to create() or retire().
  static void retire(std::unique_ptr<Allocation> allocation, Fences fences);

  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  std::byte* data() const { return data_; }
  Bytes bytes() const { return bytes_; }
  Bytes charged_bytes() const { return charged_; }  // With the slack for alignments over 256.

 private:
  Allocation(Source source, Bytes bytes) : source_(std::move(source)), bytes_(bytes) {}
  Bytes total_bytes() const;
  absl::Status acquire();
  absl::Status try_to_hold(Bytes bytes, Bytes charge);

  Source source_;
  Bytes bytes_;
  Bytes charged_ = 0;
  void* raw_ = nullptr;
  std::unique_ptr<AddressRange> range_;  // In place of that.
  std::byte* data_ = nullptr;
};

}  // namespace memplan::internal
