#include "runtime/ort/ort_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <map>

#include "runtime/ort/facts/ort_facts.h"
#include "runtime/weights/process_locks.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {
namespace {

absl::Status cannot_open() {
  return refused("running a model needs ONNX Runtime: ", dlerror(),
                 "\n  install it, or set MEMPLAN_ONNXRUNTIME to the path of libonnxruntime.so");
}

}  // namespace

absl::StatusOr<const OrtLibrary*> OrtLibrary::open(const std::string& path) {
  const char* chosen = std::getenv("MEMPLAN_ONNXRUNTIME");
  const std::string name = !path.empty()       ? path
                           : chosen != nullptr ? chosen
                                               : "libonnxruntime.so.1";
  const bool was_loaded = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr;
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) return cannot_open();
  MEMPLAN_ASSIGN_OR_RETURN(const OrtLibrary* ort,
                           of(reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()));
  // In a library that the application has loaded, the environment and this choice are its own.
  if (!was_loaded)
    MEMPLAN_RETURN_IF_ERROR(ort->check(ort->api().DisableTelemetryEvents(ort->environment())));
  return ort;
}

absl::StatusOr<const OrtLibrary*> OrtLibrary::of(const OrtApiBase* base) {
  const std::scoped_lock lock(process_locks().loading);
  static auto* const started = new std::map<const OrtApiBase*, OrtLibrary>();
  if (const auto found = started->find(base); found != started->end()) return &found->second;
  OrtLibrary library(base);
  MEMPLAN_RETURN_IF_ERROR(library.start());
  return &started->emplace(base, library).first->second;
}

absl::Status OrtLibrary::start() {
  MEMPLAN_ASSIGN_OR_RETURN(api_, api_of(*base_));
  minor_version_ = minor_version_of(*base_);
  MEMPLAN_RETURN_IF_ERROR(
      check(api_->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host_memory_)));
  return check(api_->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "memplan", &environment_));
}

absl::Status OrtLibrary::refusal(OrtStatus* status) const {
  const Owned<OrtStatus> owner(status, {api_->ReleaseStatus});
  const char* message = api_->GetErrorMessage(status);
  absl::Status refusal = invalid(printable(message));
  refusal.SetPayload(kOwnError, absl::Cord(absl::StrCat(api_->GetErrorCode(status), " ", message)));
  return refusal;
}

}  // namespace memplan::session
