#pragma once

#include <absl/status/status.h>

#include "runtime/device/backend.h"
#include "runtime/device/cudart.h"

namespace memplan::internal {

// Also clears the thread's last error, which would otherwise fail the caller's next launch check.
absl::Status cuda_status(cudaError_t error, const char* call);

// From the first call on, cuda_is_usable() turns false before CUDA's own exit handlers run, so
// that a pool with static lifetime makes no call into a runtime that is gone.
void watch_for_exit();
bool cuda_is_usable();

// Makes a device the thread's current one, and then restores the earlier.
class CurrentDevice {
 public:
  explicit CurrentDevice(int ordinal);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
  bool has_pushed_context_ = false;
};

// Does that, and also lets this thread make calls that take no part in a graph capture,
// such as cudaMalloc, while it or another thread captures. Restores both.
class CudaScope {
 public:
  explicit CudaScope(int ordinal);
  CudaScope(const CudaScope&) = delete;
  CudaScope& operator=(const CudaScope&) = delete;
  ~CudaScope();

  const absl::Status& status() const { return status_; }

 private:
  CurrentDevice current_;
  absl::Status status_;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
  bool is_relaxed_ = false;
};

// One call of cudart(), within a CudaScope.
template <typename Function, typename... Arguments>
absl::Status cuda_call(int ordinal, const char* name, Function* function, Arguments... arguments) {
  const CudaScope scope(ordinal);
  return scope.status().ok() ? cuda_status(function(arguments...), name) : scope.status();
}

// As Backend::kind_of.
absl::StatusOr<MemoryKind> cuda_memory_kind(int ordinal, const void* pointer);

}  // namespace memplan::internal
