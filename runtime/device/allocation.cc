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

absl::Status making_room(Budget* budget, Bytes bytes, absl::FunctionRef<absl::Status()> take) {
  return budget != nullptr ? budget->making_room(bytes, take) : take();
}

}  // namespace

Bytes Allocation::total_bytes() const {
  return bytes_ + std::max<Bytes>(source_.alignment - kDeviceAlignment, 0);
}

absl::Status Allocation::acquire() {
  const Bytes total = total_bytes();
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
  if (bytes == 0) return allocation;
  Budget* budget = on_shortage == OnShortage::kFail ? nullptr : source.budget.get();
  MEMPLAN_RETURN_IF_ERROR(
      making_room(budget, allocation->total_bytes(), [&] { return allocation->acquire(); }));
  return allocation;
}

std::unique_ptr<Allocation> Allocation::reserve(const Source& source, Bytes bytes) {
  std::unique_ptr<Allocation> allocation(new Allocation(source, bytes));
  allocation->range_ = source.backend->reserve(bytes);
  if (allocation->range_ == nullptr || allocation->range_->granule() < source.alignment)
    return nullptr;
  allocation->data_ = allocation->range_->data();
  return allocation;
}

absl::Status Allocation::try_to_hold(Bytes bytes, Bytes charge) {
  const Bytes more = std::max<Bytes>(charge - charged_, 0);
  if (Budget* full = source_.budget && more > 0 ? source_.budget->try_charge(more) : nullptr)
    return full->exhausted(more);
  absl::Status status = range_->back_with_memory(bytes);
  const Bytes kept = status.ok() ? charge : charged_;
  if (source_.budget) source_.budget->refund(charged_ + more - kept);
  charged_ = kept;
  return status;
}

absl::Status Allocation::hold(Bytes bytes, Bytes untouched) {
  const Bytes backed = round_up(bytes, range_->granule());
  return making_room(source_.budget.get(), backed - untouched - charged_,
                     [&] { return try_to_hold(backed, backed - untouched); });
}

void Allocation::retire(std::unique_ptr<Allocation> allocation, Fences fences) {
  std::erase_if(fences, [](const auto& fence) { return fence->wait(); });
  DeferredFrees::instance().free_those_unused();
  if (!fences.empty()) DeferredFrees::instance().add(std::move(allocation), std::move(fences));
}

Allocation::~Allocation() {
  if (raw_ != nullptr) {
    if (source_.frees) ++*source_.frees;
    source_.backend->release(raw_, charged_);
  }
  range_.reset();
  if (source_.budget) source_.budget->refund(charged_);
}

}  // namespace memplan::internal
