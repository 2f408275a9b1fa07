#include "runtime/device/cudart.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <memory>
#include <type_traits>

namespace memplan::internal {
namespace {

constexpr std::array kLibraries = {"libcudart.so.13", "libcudart.so.12"};
constexpr Cudart kBuiltIn;

std::atomic<const Cudart*> chosen = nullptr;

template <typename Result, typename... Arguments>
void look_up(void* library, const char* name, Result (*&function)(Arguments...)) {
  function = reinterpret_cast<Result (*)(Arguments...)>(dlsym(library, name));
  if constexpr (std::is_same_v<Result, cudaError_t>) {
    if (function == nullptr) function = [](Arguments...) { return cudaErrorNotSupported; };
  }
}

bool finds_device(const Cudart& runtime) {
  int count = 0;
  if (runtime.cudaGetDeviceCount(&count) == cudaSuccess) return count > 0;
  runtime.cudaGetLastError();
  return false;
}

std::unique_ptr<Cudart> functions_of(void* library) {
  auto runtime = std::make_unique<Cudart>();
#define MEMPLAN_LOOK_UP(name) look_up(library, #name, runtime->name);
  MEMPLAN_CUDART_FUNCTIONS(MEMPLAN_LOOK_UP)
#undef MEMPLAN_LOOK_UP
  // In CUDA 12 the plain name is that of an older form, which does not give the graph.
  constexpr const char* kCaptureInfoOf12 = "cudaStreamGetCaptureInfo_v2";
  if (dlsym(library, kCaptureInfoOf12) != nullptr)
    look_up(library, kCaptureInfoOf12, runtime->cudaStreamGetCaptureInfo);
  if (dlsym(library, "cudaGetDriverEntryPointByVersion") == nullptr)
    look_up(library, "cudaGetDriverEntryPoint", runtime->entry_point_before_12_5);
  return runtime;
}

// If threads race, the first to get here decides for all.
bool choose(const Cudart* runtime) {
  const Cudart* none = nullptr;
  return chosen.compare_exchange_strong(none, runtime);
}

bool choose_library(int flags) {
  for (const char* name : kLibraries) {
    void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL | flags);
    if (library == nullptr) continue;
    std::unique_ptr<Cudart> runtime = functions_of(library);
    if (finds_device(*runtime)) {
      // NOLINTNEXTLINE(bugprone-unused-return-value): it lasts until the process ends.
      if (choose(runtime.get())) static_cast<void>(runtime.release());
      return true;
    }
    dlclose(library);
  }
  return false;
}

}  // namespace

const Cudart& cudart() {
  const Cudart* runtime = chosen.load(std::memory_order_acquire);
  return runtime != nullptr ? *runtime : kBuiltIn;
}

// Loading one comes last, since it would take the place of the release of the same name that a
// framework in this process brings along.
void choose_cudart() {
  if (chosen != nullptr || choose_library(RTLD_NOLOAD)) return;
  if (finds_device(kBuiltIn)) {
    choose(&kBuiltIn);
  } else {
    choose_library(0);
  }
}

}  // namespace memplan::internal
