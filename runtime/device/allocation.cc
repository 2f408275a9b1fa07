#include "runtime/device/allocation.h"

#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

#include "runtime/device/fork.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::internal {
namespace {

// Allocations whose owners are gone, but which a captured graph may still use.
class DeferredFrees final : public ForkSafeLock {
 public:
  DeferredFrees() { enlist(); }

  static DeferredFrees& instance() {
    static auto* const frees = new DeferredFrees();
    return *frees;
  }

  void add(std::unique_ptr<Allocation> allocation, Fences fences) {
    const std::scoped_lock lock(mutex_);
    entries_.emplace_back(std::move(allocation), std::move(fences));
  }

  void free_those_unused() {
    const std::scoped_lock lock(mutex_);
    for (auto& [allocation, fences] : entries_) {
      if (all_passed(fences)) allocation.reset();
    }
    std::erase_if(entries_, [](const auto& entry) { return entry.first == nullptr; });
  }

  void lock_for_fork() override { mutex_.lock(); }
  void unlock_after_fork(bool /*is_child*/) override { mutex_.unlock(); }

 private:
  std::mutex mutex_;
  std::vector<std::pair<std::unique_ptr<Allocation>, Fences>> entries_;
};

// Only advice, so a refusal changes nothing.
void ask_for_huge_pages(std::byte* data, Bytes bytes) {
  constexpr Bytes kLeastWorthwhile = Bytes{4} << 20;
  const Bytes skipped =
      static_cast<Bytes>(-reinterpret_cast<std::uintptr_t>(data) & (getpagesize() - 1));
  if (bytes >= kLeastWorthwhile) madvise(data + skipped, bytes - skipped, MADV_HUGEPAGE);
}

}  // namespace

absl::Status Allocation::acquire() {
  const Bytes total = bytes_ + std::max<Bytes>(source_.alignment - kDeviceAlignment, 0);
  if (Budget* full = source_.budget ? source_.budget->try_charge(total) : nullptr)
    return full->exhausted(total);
  const absl::StatusOr<void*> pointer = source_.backend->allocate(total);
  if (!pointer.ok()) {
    if (source_.budget) source_.budget->refund(total);
    return with_context(absl::StrCat(total, " bytes asked"), pointer.status());
  }
  charged_ = total;
  raw_ = *pointer;
  data_ = static_cast<std::byte*>(raw_) +
          (-reinterpret_cast<std::uintptr_t>(raw_) & (source_.alignment - 1));
  if (source_.wants_huge_pages && !source_.backend->is_cuda()) ask_for_huge_pages(data_, bytes_);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Allocation>> Allocation::create(const Source& source, Bytes bytes,
                                                               OnShortage on_shortage) {
  DeferredFrees::instance().free_those_unused();
  std::unique_ptr<Allocation> allocation(new Allocation(source, bytes));
  absl::Status status = bytes == 0 ? absl::OkStatus() : allocation->acquire();
  for (const bool may_wait : {false, true}) {
    if (!absl::IsResourceExhausted(status) || on_shortage == OnShortage::kFail || !source.budget)
      break;
    source.budget->root().release_idle(may_wait);
    status = allocation->acquire();
  }
  MEMPLAN_RETURN_IF_ERROR(status);
  return allocation;
}

void Allocation::retire(std::unique_ptr<Allocation> allocation, Fences fences) {
  std::erase_if(fences, [](const auto& fence) { return fence->wait(); });
  DeferredFrees::instance().free_those_unused();
  if (!fences.empty()) DeferredFrees::instance().add(std::move(allocation), std::move(fences));
}

Allocation::~Allocation() {
  if (raw_ == nullptr) return;
  source_.backend->release(raw_, charged_);
  if (source_.budget) source_.budget->refund(charged_);
}

}  // namespace memplan::internal
