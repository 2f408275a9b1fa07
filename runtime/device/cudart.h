#pragma once

#include <cuda_runtime_api.h>

// Which CUDA runtime memplan calls. The one that is built in needs a driver for its own major
// version, while a process that has loaded another has a driver that suits that one.
namespace memplan::internal {

// Each takes the same arguments in CUDA 12 and 13, but for cudaStreamGetCaptureInfo, whose last
// ones are null here.
#define MEMPLAN_CUDART_FUNCTIONS(X)      \
  X(cudaDeviceSynchronize)               \
  X(cudaEventCreateWithFlags)            \
  X(cudaEventQuery)                      \
  X(cudaEventRecord)                     \
  X(cudaEventSynchronize)                \
  X(cudaFree)                            \
  X(cudaGetDevice)                       \
  X(cudaGetDeviceCount)                  \
  X(cudaGetDriverEntryPointByVersion)    \
  X(cudaGetErrorString)                  \
  X(cudaGetLastError)                    \
  X(cudaGraphDestroy)                    \
  X(cudaGraphExecDestroy)                \
  X(cudaGraphGetNodes)                   \
  X(cudaGraphInstantiate)                \
  X(cudaGraphLaunch)                     \
  X(cudaGraphMemcpyNodeGetParams)        \
  X(cudaGraphNodeGetType)                \
  X(cudaGraphRetainUserObject)           \
  X(cudaHostAlloc)                       \
  X(cudaMalloc)                          \
  X(cudaMemcpy2DAsync)                   \
  X(cudaMemcpyAsync)                     \
  X(cudaMemsetAsync)                     \
  X(cudaPointerGetAttributes)            \
  X(cudaStreamBeginCapture)              \
  X(cudaStreamCreateWithFlags)           \
  X(cudaStreamDestroy)                   \
  X(cudaStreamEndCapture)                \
  X(cudaStreamGetCaptureInfo)            \
  X(cudaStreamGetId)                     \
  X(cudaStreamQuery)                     \
  X(cudaStreamSynchronize)               \
  X(cudaStreamWaitEvent)                 \
  X(cudaThreadExchangeStreamCaptureMode) \
  X(cudaUserObjectCreate)                \
  X(cudaUserObjectRelease)

// A function that a runtime lacks returns cudaErrorNotSupported.
struct Cudart {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define MEMPLAN_DECLARE(name) decltype(::name)* name = ::name;
  MEMPLAN_CUDART_FUNCTIONS(MEMPLAN_DECLARE)
#undef MEMPLAN_DECLARE

  // Set if the runtime lacks cudaGetDriverEntryPointByVersion. It gives CUDA 12's functions.
  cudaError_t (*entry_point_before_12_5)(const char*, void**, unsigned long long,
                                         cudaDriverEntryPointQueryResult*) = nullptr;
};

// The built-in one, until choose_cudart() has found another.
const Cudart& cudart();

// Settles for good on the first of these that finds a device: one that the process has loaded, the
// built-in one, and one that can be loaded. Otherwise a later call tries again.
void choose_cudart();

}  // namespace memplan::internal
