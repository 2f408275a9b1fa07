#include "runtime/ort/kernel_allocator.h"

#include <map>
#include <new>

#include <absl/container/flat_hash_map.h>

#include "runtime/ort/facts/ort_facts.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/plan/arithmetic.h"

namespace memplan::session {
namespace {

constexpr std::uint32_t kAllocatorVersion = 18;  // The one that added Reserve.

thread_local KernelMemory* innermost = nullptr;

// Blocks may be freed on any thread, and long after the run that took them.
absl::flat_hash_map<void*, DeviceTensor>& blocks_in_use() {
  static auto* const blocks = new absl::flat_hash_map<void*, DeviceTensor>();
  return *blocks;
}

}  // namespace

KernelMemory::KernelMemory(const Device& device)
    : device_(device), outer_(std::exchange(innermost, this)) {}
KernelMemory::~KernelMemory() { innermost = outer_; }

KernelAllocator::KernelAllocator(const OrtLibrary& ort, const Device& device, OrtMemoryInfo* memory)
    : OrtAllocator{}, ort_(ort), device_(device), memory_(memory) {
  version = kAllocatorVersion;
  Alloc = [](OrtAllocator* self, std::size_t bytes) {
    return static_cast<KernelAllocator*>(self)->allocate(bytes, /*is_lasting=*/false);
  };
  Reserve = [](OrtAllocator* self, std::size_t bytes) {
    return static_cast<KernelAllocator*>(self)->allocate(bytes, /*is_lasting=*/true);
  };
  Free = [](OrtAllocator* self, void* block) {
    static_cast<KernelAllocator*>(self)->release(block);
  };
  Info = [](const OrtAllocator* self) {
    return static_cast<const KernelAllocator*>(self)->memory();
  };
}

absl::StatusOr<KernelAllocator*> KernelAllocator::of(const OrtLibrary& ort, const Device& device) {
  const std::scoped_lock lock(process_locks().loading);
  static auto* const made =
      new std::map<std::pair<const OrtLibrary*, std::string>, KernelAllocator*>();
  KernelAllocator*& allocator = (*made)[{&ort, device.name()}];
  if (allocator != nullptr) return allocator;
  OrtMemoryInfo* memory = nullptr;
  MEMPLAN_RETURN_IF_ERROR(
      ort.check(ort.api().CreateMemoryInfo(device.is_cuda() ? "Cuda" : "Cpu", OrtDeviceAllocator,
                                           device.ordinal(), kOwnMemoryType, &memory)));
  allocator = new KernelAllocator(ort, device, memory);
  return allocator;
}

absl::Status KernelAllocator::while_registered(absl::FunctionRef<absl::Status()> make_session) {
  const std::scoped_lock lock(process_locks().loading);
  MEMPLAN_RETURN_IF_ERROR(ort_.check(ort_.api().RegisterAllocator(ort_.environment(), this)));
  absl::Status status = without_exceptions(make_session);
  status.Update(ort_.check(ort_.api().UnregisterAllocator(ort_.environment(), memory_)));
  return status;
}

// The CPU kernels read whole vectors, also past the end.
Bytes KernelAllocator::padded(const Device& device, Bytes bytes) {
  return round_up(bytes, alignment(device)) + (device.is_cuda() ? 0 : alignment(device));
}

KernelMemory* KernelAllocator::memory_of_thread() const {
  return innermost != nullptr && innermost->device_ == device_ ? innermost : nullptr;
}

// Throws on failure, as ONNX Runtime's own allocators do: its kernels do not check for null.
void* KernelAllocator::allocate(std::size_t requested, bool is_lasting) const {
  if (requested == 0) return nullptr;
  if (requested > kMaxBytes) throw std::bad_alloc();
  const Bytes bytes = padded(device_, static_cast<Bytes>(requested));
  KernelMemory* memory = memory_of_thread();
  if (void* lent = memory != nullptr && !is_lasting ? memory->lend(bytes) : nullptr) return lent;
  absl::StatusOr<DeviceTensor> block = memory != nullptr ? memory->allocate(bytes, is_lasting)
                                                         : DeviceTensor::allocate(device_, bytes);
  if (!block.ok()) {
    if (memory != nullptr) memory->failure_ = block.status();
    throw std::bad_alloc();
  }
  void* data = block->data();
  const std::scoped_lock lock(process_locks().blocks);
  blocks_in_use().emplace(data, *std::move(block));
  return data;
}

void KernelAllocator::release(void* block) const {
  KernelMemory* memory = memory_of_thread();
  if (memory != nullptr && memory->take_back(block)) return;
  std::unique_lock lock(process_locks().blocks);
  const auto entry = blocks_in_use().extract(block);
  lock.unlock();  // Freeing may wait for the device.
}

}  // namespace memplan::session
