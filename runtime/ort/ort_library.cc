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

const OrtApiBase* stock_base_of(const OrtApiBase* base) {
  Dl_info place{};
  dladdr(reinterpret_cast<void*>(base->GetApi), &place);
  void* library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  void* unwrap = library != nullptr ? dlsym(library, "memplan_stock_api_base") : nullptr;
  return unwrap != nullptr ? reinterpret_cast<decltype(&stock_base_of)>(unwrap)(base) : base;
}

// Under ProcessLocks::loading.
absl::StatusOr<OrtLibrary*> OrtLibrary::find_or_start(const OrtApiBase* base) {
  static auto* const started = new std::map<const OrtApiBase*, OrtLibrary>();
  if (const auto found = started->find(base); found != started->end()) return &found->second;
  OrtLibrary library(base);
  MEMPLAN_ASSIGN_OR_RETURN(library.api_, api_of(*base));
  library.minor_version_ = minor_version_of(*base);
  MEMPLAN_RETURN_IF_ERROR(library.check(library.api_->CreateCpuMemoryInfo(
      OrtDeviceAllocator, OrtMemTypeDefault, &library.host_memory_)));
  return &started->emplace(base, library).first->second;
}

// A library has one environment, which is counted. So it only changes while nobody has a share.
absl::StatusOr<Owned<OrtEnv>> OrtLibrary::share_environment() {
  auto share = make(api_->ReleaseEnv, api_->CreateEnv, ORT_LOGGING_LEVEL_ERROR, "memplan");
  if (share.ok() && share->get() != environment_) environment_ = share->get();
  return share;
}

absl::StatusOr<const OrtLibrary*> OrtLibrary::of(const OrtApiBase* base) {
  base = stock_base_of(base);
  const std::scoped_lock lock(process_locks().loading);
  MEMPLAN_ASSIGN_OR_RETURN(OrtLibrary * library, find_or_start(base));
  if (library->environment_ != nullptr) return library;
  MEMPLAN_ASSIGN_OR_RETURN(Owned<OrtEnv> for_good, library->share_environment());
  std::ignore = for_good.release();
  return library;
}

absl::StatusOr<const OrtLibrary*> OrtLibrary::sharing(const OrtApiBase* base,
                                                      Owned<OrtEnv>& share) {
  const std::scoped_lock lock(process_locks().loading);
  MEMPLAN_ASSIGN_OR_RETURN(OrtLibrary * library, find_or_start(base));
  MEMPLAN_ASSIGN_OR_RETURN(share, library->share_environment());
  return library;
}

// The callback of a run is the only way onto those threads. A run of nothing fails at once.
absl::Status OrtLibrary::run_later(OrtSession* session, std::function<void()> job) const {
  using Task = std::pair<const OrtApi*, std::function<void()>>;
  const auto after_the_run = [](void* given, OrtValue**, std::size_t, OrtStatus* failure) {
    const std::unique_ptr<Task> own(static_cast<Task*>(given));
    own->first->ReleaseStatus(failure);
    own->second();
  };
  auto task = std::make_unique<Task>(api_, std::move(job));
  MEMPLAN_RETURN_IF_ERROR(check(api_->RunAsync(session, nullptr, nullptr, nullptr, 0, nullptr, 0,
                                               nullptr, after_the_run, task.get())));
  std::ignore = task.release();
  return absl::OkStatus();
}

absl::Status OrtLibrary::refusal(OrtStatus* status) const {
  const Owned<OrtStatus> owner(status, {api_->ReleaseStatus});
  const char* message = api_->GetErrorMessage(status);
  absl::Status refusal = invalid(printable(message));
  refusal.SetPayload(kOwnError, absl::Cord(absl::StrCat(api_->GetErrorCode(status), " ", message)));
  return refusal;
}

}  // namespace memplan::session
