#include "runtime/device/cuda_calls.h"

#include <atomic>
#include <cstdlib>

#include <absl/strings/str_cat.h>

namespace memplan::internal {
namespace {

std::atomic<bool> is_exiting = false;

bool is_sticky(cudaError_t error) {
  switch (error) {
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorContained:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
    case cudaErrorLaunchFailure: return true;
    default: return false;
  }
}

}  // namespace

absl::Status cuda_status(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();
  const std::string message = absl::StrCat(call, " failed: ", cudaGetErrorString(error),
                                           " (CUDA error ", static_cast<int>(error), ")");
  if (error == cudaErrorMemoryAllocation) return absl::ResourceExhaustedError(message);
  if (is_sticky(error))
    return absl::InternalError(
        message + "; an earlier kernel faulted, and CUDA is unusable until the process restarts");
  return absl::UnavailableError(message);
}

void watch_for_exit() {
  // Handlers run last in, first out, and CUDA adds its own as it starts up.
  std::atexit([] { is_exiting = true; });
}

bool cuda_is_usable() { return !is_exiting.load(std::memory_order_relaxed); }

CudaScope::CudaScope(int ordinal) {
  int current = 0;
  status_ = cuda_is_usable() ? cuda_status(cudaGetDevice(&current), "cudaGetDevice")
                             : absl::UnavailableError("the process is exiting");
  if (status_.ok() && current != ordinal) {
    status_ = cuda_status(cudaSetDevice(ordinal), "cudaSetDevice");
    if (status_.ok()) restore_ordinal_ = current;
  }
  if (!cuda_is_usable()) return;
  const absl::Status exchanged = cuda_status(cudaThreadExchangeStreamCaptureMode(&mode_),
                                             "cudaThreadExchangeStreamCaptureMode");
  is_relaxed_ = exchanged.ok();
  status_.Update(exchanged);
}

CudaScope::~CudaScope() {
  if (is_relaxed_)
    cuda_status(cudaThreadExchangeStreamCaptureMode(&mode_), "cudaThreadExchangeStreamCaptureMode")
        .IgnoreError();
  if (restore_ordinal_ >= 0)
    cuda_status(cudaSetDevice(restore_ordinal_), "cudaSetDevice").IgnoreError();
}

}  // namespace memplan::internal
