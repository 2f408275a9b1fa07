#pragma once

#include <absl/functional/function_ref.h>

#include <memplan/device_tensor.h>

#include "runtime/ort/ort_library.h"

namespace memplan::session {

// Decides where ONNX Runtime's allocations on one device come from, for the thread that made it and
// while it lasts. Without one, each is a device allocation of its own.
class KernelMemory {
 public:
  explicit KernelMemory(const Device& device);
  KernelMemory(const KernelMemory&) = delete;
  KernelMemory& operator=(const KernelMemory&) = delete;
  virtual ~KernelMemory();

  // ONNX Runtime reports only that an allocation failed. This is the cause of the latest failure.
  const absl::Status& failure() const { return failure_; }

 protected:
  // `is_lasting` if the kernel has said that it may keep the block.
  virtual absl::StatusOr<DeviceTensor> allocate(Bytes bytes, bool is_lasting) = 0;
  // Bytes that no tensor owns, and that come back before the kernel returns. Null for none.
  virtual void* lend(Bytes /*bytes*/) { return nullptr; }
  // Is told of each block that this thread frees. True if it was lent.
  virtual bool take_back(const void* /*block*/) { return false; }

 private:
  friend class KernelAllocator;

  Device device_;
  KernelMemory* outer_;
  absl::Status failure_;
};

// What memplan's ONNX Runtime sessions allocate with on one device. Lives until the process ends.
class KernelAllocator : OrtAllocator {
 public:
  static absl::StatusOr<KernelAllocator*> of(const OrtLibrary& ort, const Device& device);

  // A session takes the allocators that its environment has when it is made, and keeps them.
  absl::Status while_registered(absl::FunctionRef<absl::Status()> make_session);

  const OrtMemoryInfo* memory() const { return memory_; }
  // Of every block, and what sizes are padded to.
  static Bytes alignment(const Device& device) { return device.is_cuda() ? 256 : 64; }
  static Bytes padded(const Device& device, Bytes bytes);

 private:
  KernelAllocator(const OrtLibrary& ort, const Device& device, OrtMemoryInfo* memory);
  KernelMemory* memory_of_thread() const;
  void* allocate(std::size_t requested, bool is_lasting) const;
  void release(void* block) const;

  const OrtLibrary& ort_;
  Device device_;
  OrtMemoryInfo* memory_;
};

}  // namespace memplan::session
