#include "runtime/device/cuda_calls.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include <absl/strings/str_cat.h>

#include "runtime/device/cuda_driver.h"
#include "schema/base/errors.h"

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

// Switches devices by the driver's stack of contexts. Switching back with cudaSetDevice would make
// a context on device 0, where a thread that has never chosen one seems to be.
class ContextStack {
 public:
  absl::Status push(int ordinal) {
    MEMPLAN_ASSIGN_OR_RETURN(CUcontext context, primary_context(ordinal));
    return driver_status(push_(context), "cuCtxPushCurrent");
  }

  void pop() const {
    CUcontext popped = nullptr;
    pop_(&popped);
  }

 private:
  // Retained once and for good, as the runtime does.
  absl::StatusOr<CUcontext> primary_context(int ordinal) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = primary_.find(ordinal); found != primary_.end()) return found->second;
    MEMPLAN_RETURN_IF_ERROR(load_from_driver("cuDeviceGet", get_device_));
    MEMPLAN_RETURN_IF_ERROR(load_from_driver("cuDevicePrimaryCtxRetain", retain_));
    MEMPLAN_RETURN_IF_ERROR(load_from_driver("cuCtxPushCurrent", push_));
    MEMPLAN_RETURN_IF_ERROR(load_from_driver("cuCtxPopCurrent", pop_));
    CUdevice device = 0;
    CUcontext context = nullptr;
    MEMPLAN_RETURN_IF_ERROR(driver_status(get_device_(&device, ordinal), "cuDeviceGet"));
    MEMPLAN_RETURN_IF_ERROR(driver_status(retain_(&context, device), "cuDevicePrimaryCtxRetain"));
    return primary_[ordinal] = context;
  }

  std::mutex mutex_;
  std::map<int, CUcontext> primary_;
  decltype(cuDeviceGet)* get_device_ = nullptr;
  decltype(cuDevicePrimaryCtxRetain)* retain_ = nullptr;
  decltype(cuCtxPushCurrent)* push_ = nullptr;
  decltype(cuCtxPopCurrent)* pop_ = nullptr;
};

ContextStack& contexts() {
  static auto* const stack = new ContextStack();
  return *stack;
}

}  // namespace

absl::Status cuda_status(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudart().cudaGetLastError();
  const std::string message = absl::StrCat(call, " failed: ", cudart().cudaGetErrorString(error),
                                           " (CUDA error ", static_cast<int>(error), ")");
  if (error == cudaErrorMemoryAllocation) return absl::ResourceExhaustedError(message);
  if (is_sticky(error))
    return absl::InternalError(
        message + "; an earlier kernel faulted, and CUDA is unusable until the process restarts");
  return absl::UnavailableError(message);
}

absl::StatusOr<MemoryKind> cuda_memory_kind(int ordinal, const void* pointer) {
  cudaPointerAttributes attributes{};
  MEMPLAN_RETURN_IF_ERROR(cuda_call(ordinal, "cudaPointerGetAttributes",
                                    cudart().cudaPointerGetAttributes, &attributes, pointer));
  if (attributes.type == cudaMemoryTypeUnregistered) return MemoryKind::kPageable;
  if (attributes.type == cudaMemoryTypeHost) return MemoryKind::kPinned;
  if (attributes.type == cudaMemoryTypeDevice && attributes.device != ordinal)
    return invalid("the memory does not belong to cuda:", ordinal,
                   ", but to cuda:", attributes.device);
  return MemoryKind::kDevice;
}

void watch_for_exit() {
  // Handlers run last in, first out, and CUDA adds its own as it starts up.
  std::atexit([] { is_exiting = true; });
}

bool cuda_is_usable() { return !is_exiting.load(std::memory_order_relaxed); }

CurrentDevice::CurrentDevice(int ordinal) {
  int current = 0;
  status_ = cuda_is_usable() ? cuda_status(cudart().cudaGetDevice(&current), "cudaGetDevice")
                             : absl::UnavailableError("the process is exiting");
  if (status_.ok() && current != ordinal) {
    status_ = contexts().push(ordinal);
    has_pushed_context_ = status_.ok();
  }
}

CurrentDevice::~CurrentDevice() {
  if (has_pushed_context_) contexts().pop();
}

CudaScope::CudaScope(int ordinal) : current_(ordinal), status_(current_.status()) {
  if (!cuda_is_usable()) return;
  const absl::Status exchanged = cuda_status(cudart().cudaThreadExchangeStreamCaptureMode(&mode_),
                                             "cudaThreadExchangeStreamCaptureMode");
  is_relaxed_ = exchanged.ok();
  status_.Update(exchanged);
}

CudaScope::~CudaScope() {
  if (is_relaxed_)
    cuda_status(cudart().cudaThreadExchangeStreamCaptureMode(&mode_),
                "cudaThreadExchangeStreamCaptureMode")
        .IgnoreError();
}

}  // namespace memplan::internal
