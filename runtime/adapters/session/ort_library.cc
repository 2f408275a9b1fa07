#include "runtime/adapters/session/ort_library.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>

#include "runtime/adapters/session/kernel_memory.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan::session {
namespace {

constexpr std::uint32_t kOldestApi = 17;

absl::Status cannot_open() {
  return refused("running a model needs ONNX Runtime: ", dlerror(),
                 "\n  install it, or set MEMPLAN_ONNXRUNTIME to the path of libonnxruntime.so");
}

// A library has one environment, whose threads are fixed when it is made. So where someone has the
// library open already, a copy of it is opened.
absl::StatusOr<void*> open_unshared(std::string path) {
  if (void* shared = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD)) {
    const link_map* loaded = nullptr;
    if (dlinfo(shared, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) return cannot_open();
    // It stays open, since the loader knows a library by its path.
    const int copy = memfd_create("onnxruntime", MFD_CLOEXEC);
    if (copy < 0) return absl::ErrnoToStatus(errno, "cannot copy ONNX Runtime");
    path = absl::StrCat("/proc/self/fd/", copy);
    if (!(std::ofstream(path, std::ios::binary)
          << std::ifstream(loaded->l_name, std::ios::binary).rdbuf())
             .flush())
      return refused("cannot copy ", printable(loaded->l_name));
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return cannot_open();
  return library;
}

}  // namespace

absl::StatusOr<const OrtLibrary*> OrtLibrary::open(const std::string& path, int threads) {
  static auto* const mutex = new std::mutex();
  static auto* const opened =
      new std::map<std::pair<std::string, int>, std::unique_ptr<OrtLibrary>>();
  const char* chosen = std::getenv("MEMPLAN_ONNXRUNTIME");
  const std::string name = !path.empty()       ? path
                           : chosen != nullptr ? chosen
                                               : "libonnxruntime.so.1";
  const std::scoped_lock lock(*mutex);
  for (const auto& [key, library] : *opened) {
    // One thread needs no pool, so any environment will do.
    if (key.first == name && (key.second == threads || threads == 1)) return library.get();
  }
  MEMPLAN_ASSIGN_OR_RETURN(void* handle, open_unshared(name));
  void* entry = dlsym(handle, "OrtGetApiBase");
  if (entry == nullptr) return cannot_open();
  auto library = std::make_unique<OrtLibrary>();
  MEMPLAN_RETURN_IF_ERROR(library->start(reinterpret_cast<decltype(&OrtGetApiBase)>(entry)()));
  MEMPLAN_RETURN_IF_ERROR(library->make_environment(threads));
  return opened->emplace(std::pair(name, threads), std::move(library)).first->second.get();
}

absl::StatusOr<const OrtLibrary*> OrtLibrary::share(const OrtApiBase* base) {
  static auto* const mutex = new std::mutex();
  static auto* const shared = new std::map<const OrtApiBase*, std::unique_ptr<OrtLibrary>>();
  const std::scoped_lock lock(*mutex);
  if (const auto found = shared->find(base); found != shared->end()) return found->second.get();
  auto library = std::make_unique<OrtLibrary>();
  MEMPLAN_RETURN_IF_ERROR(library->start(base));
  MEMPLAN_RETURN_IF_ERROR(library->check(
      library->api().CreateEnv(ORT_LOGGING_LEVEL_WARNING, "memplan", &library->environment_)));
  return shared->emplace(base, std::move(library)).first->second.get();
}

absl::Status OrtLibrary::start(const OrtApiBase* base) {
  version_ = base->GetVersionString();
  api_ = base->GetApi(kOldestApi);
  if (api_ == nullptr) return refused("memplan needs ONNX Runtime 1.", kOldestApi, " or later");
  MEMPLAN_RETURN_IF_ERROR(
      check(api_->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory_info_)));
  allocator_.version = kOldestApi;
  allocator_.info = memory_info_;
  allocator_.Alloc = [](OrtAllocator*, std::size_t bytes) { return allocate_for_kernel(bytes); };
  allocator_.Free = [](OrtAllocator*, void* pointer) { free_for_kernel(pointer); };
  allocator_.Info = [](const OrtAllocator* self) {
    return static_cast<const Allocator*>(self)->info;
  };
  return absl::OkStatus();
}

absl::Status OrtLibrary::make_environment(int threads) {
  OrtThreadingOptions* pools = nullptr;
  MEMPLAN_RETURN_IF_ERROR(check(api_->CreateThreadingOptions(&pools)));
  const std::shared_ptr<OrtThreadingOptions> owner(pools, api_->ReleaseThreadingOptions);
  MEMPLAN_RETURN_IF_ERROR(check(api_->SetGlobalIntraOpNumThreads(pools, threads)));
  MEMPLAN_RETURN_IF_ERROR(check(api_->SetGlobalInterOpNumThreads(pools, 1)));
  return check(api_->CreateEnvWithGlobalThreadPools(ORT_LOGGING_LEVEL_FATAL, "memplan", pools,
                                                    &environment_));
}

// A session takes the allocator that is registered when it is made, and keeps it.
absl::StatusOr<OrtSession*> OrtLibrary::create_session(const std::string& model,
                                                       const OrtSessionOptions* options) const {
  const std::scoped_lock lock(registration_mutex_);
  MEMPLAN_RETURN_IF_ERROR(check(api_->RegisterAllocator(environment_, &allocator_)));
  OrtSession* session = nullptr;
  const absl::Status status = check(
      api_->CreateSessionFromArray(environment_, model.data(), model.size(), options, &session));
  check(api_->UnregisterAllocator(environment_, memory_info_)).IgnoreError();
  MEMPLAN_RETURN_IF_ERROR(status);
  return session;
}

absl::Status OrtLibrary::refusal(OrtStatus* status) const {
  const std::shared_ptr<OrtStatus> owner(status, api_->ReleaseStatus);
  return invalid(printable(api_->GetErrorMessage(status)));
}

absl::StatusOr<OrtValue*> OrtLibrary::wrap(Value& value) const {
  if (value.ort != nullptr) return value.ort.get();
  alignas(std::max_align_t) static std::byte nothing;
  OrtValue* made = nullptr;
  MEMPLAN_RETURN_IF_ERROR(check(api_->CreateTensorWithDataAsOrtValue(
      memory_info_, value.data != nullptr ? value.data : &nothing, value.bytes, value.shape.data(),
      value.shape.size(), static_cast<ONNXTensorElementDataType>(value.dtype), &made)));
  value.ort.reset(made, api_->ReleaseValue);
  return made;
}

absl::StatusOr<Value> OrtLibrary::adopt(OrtValue* made) const {
  Value value{.ort = {made, api_->ReleaseValue}};
  int has_value = 0;
  int is_tensor = 0;
  MEMPLAN_RETURN_IF_ERROR(check(api_->HasValue(made, &has_value)));
  MEMPLAN_RETURN_IF_ERROR(check(api_->IsTensor(made, &is_tensor)));
  if (has_value == 0 || is_tensor == 0) return value;

  OrtTensorTypeAndShapeInfo* info = nullptr;
  MEMPLAN_RETURN_IF_ERROR(check(api_->GetTensorTypeAndShape(made, &info)));
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> owner(info, api_->ReleaseTensorTypeAndShapeInfo);
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  std::size_t rank = 0;
  MEMPLAN_RETURN_IF_ERROR(check(api_->GetTensorElementType(info, &type)));
  MEMPLAN_RETURN_IF_ERROR(check(api_->GetDimensionsCount(info, &rank)));
  value.shape.resize(rank);
  MEMPLAN_RETURN_IF_ERROR(check(api_->GetDimensions(info, value.shape.data(), rank)));
  value.dtype = static_cast<DatumType>(type);
  value.bytes = internal::tensor_bytes_or_negative(value.dtype, value.shape);
  void* data = nullptr;
  if (value.bytes > 0) MEMPLAN_RETURN_IF_ERROR(check(api_->GetTensorMutableData(made, &data)));
  value.data = static_cast<std::byte*>(data);
  value.owner = value.ort;
  return value;
}

}  // namespace memplan::session
