#pragma once

#include <absl/strings/str_cat.h>
#include <cuda.h>

#include "runtime/device/cuda_calls.h"
#include "schema/base/errors.h"

// The driver's functions are found through the runtime, so that nothing links the driver.
namespace memplan::internal {

inline absl::Status driver_status(CUresult result, const char* call) {
  // The two APIs number their errors alike.
  return cuda_status(static_cast<cudaError_t>(result), call);
}

template <typename Function>
absl::Status load_from_driver(const char* name, Function*& function) {
  constexpr unsigned kDriverVersion = 12000;
  if (function != nullptr) return absl::OkStatus();
  void* address = nullptr;
  const Cudart& runtime = cudart();
  const cudaError_t result =
      runtime.entry_point_before_12_5 != nullptr
          ? runtime.entry_point_before_12_5(name, &address, cudaEnableDefault, nullptr)
          : runtime.cudaGetDriverEntryPointByVersion(name, &address, kDriverVersion,
                                                     cudaEnableDefault, nullptr);
  MEMPLAN_RETURN_IF_ERROR(cuda_status(result, name));
  function = reinterpret_cast<Function*>(address);
  return function != nullptr ? absl::OkStatus()
                             : absl::UnavailableError(absl::StrCat("the driver lacks ", name));
}

}  // namespace memplan::internal
