// The library that answers OrtGetApiBase. `memplan exec` preloads it into every process, so it
// needs only the C library, and does nothing until a program asks for ONNX Runtime's table. Then it
// loads libmemplan, which makes ours.
//
// A program that links ONNX Runtime reaches it through the loader. One that opens ONNX Runtime by
// its path asks dlsym, so that is stood in for too. A program may also open this library in its
// place.
#include <dlfcn.h>
#include <link.h>

#include <array>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "runtime/ort_api/preloaded.h"

namespace {

using GetBase = const OrtApiBase* (*)();
using FindSymbol = void* (*)(void*, const char*);

constexpr const char* kGetBase = "OrtGetApiBase";
constexpr std::string_view kAddsProvider = "OrtSessionOptionsAppendExecutionProvider_";
#ifdef __aarch64__
constexpr const char* kVersionOfDlsym = "GLIBC_2.17";
#else
constexpr const char* kVersionOfDlsym = "GLIBC_2.2.5";
#endif

// It may be that of another preloaded library. No static here has a guard, since dlsym is called
// before the process has been set up.
FindSymbol next_dlsym() {
  static std::atomic<FindSymbol> next = nullptr;
  if (next == nullptr)
    next = reinterpret_cast<FindSymbol>(reinterpret_cast<FindSymbol>(
        dlvsym(RTLD_NEXT, "dlsym", kVersionOfDlsym))(RTLD_NEXT, "dlsym"));
  return next;
}

link_map* object_at(const void* address) {
  Dl_info place{};
  link_map* object = nullptr;
  dladdr1(address, &place, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  return object;
}

link_map* own_object() { return object_at(&kAddsProvider); }

// Null unless it is another library's.
void* real_in(void* library, const char* name) {
  void* found = library != nullptr ? next_dlsym()(library, name) : nullptr;
  return found != nullptr && object_at(found) != own_object() ? found : nullptr;
}

// In the object itself, or in what it links.
void* real_for(const link_map* object, const char* name) {
  void* library = object != nullptr && *object->l_name != '\0'
                      ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD)
                      : nullptr;
  void* found = real_in(library, name);
  if (library != nullptr) dlclose(library);
  return found;
}

// What the caller would have been given without this library. RTLD_NEXT alone misses one that was
// loaded locally.
void* real_linked_by(const void* caller, const char* name) {
  void* found = real_for(object_at(caller), name);
  return found != nullptr ? found : real_in(RTLD_NEXT, name);
}

// The caller links none if it has opened this library itself, and is unknown after a tail call.
void* real_anywhere(const void* caller, const char* name) {
  if (void* found = real_linked_by(caller, name)) return found;
  const char* chosen = std::getenv("MEMPLAN_ONNXRUNTIME");
  if (chosen != nullptr && *chosen != '\0') return real_in(dlopen(chosen, RTLD_NOW), name);
  const link_map* object = own_object();
  while (object->l_prev != nullptr) object = object->l_prev;
  for (; object != nullptr; object = object->l_next) {
    if (void* found = real_for(object, name)) return found;
  }
  return real_in(dlopen("libonnxruntime.so.1", RTLD_NOW), name);
}

std::atomic<void*> core = nullptr;

// It lies in the folder above this library's.
void* load_core() {
  std::array<char, PATH_MAX + sizeof("/../libmemplan.so.1")> path{};
  if (realpath(own_object()->l_name, path.data()) == nullptr) return nullptr;
  std::memcpy(std::strrchr(path.data(), '/'), "/../libmemplan.so.1", sizeof("/../libmemplan.so.1"));
  void* library = dlopen(path.data(), RTLD_NOW);
  static std::atomic<bool> has_failed = false;
  if (library == nullptr && !has_failed.exchange(true))
    std::fprintf(stderr, "memplan: stock ONNX Runtime serves all sessions: %s\n", dlerror());
  return library;
}

// Null if libmemplan has not been loaded.
#define MEMPLAN_OF_CORE(function) reinterpret_cast<decltype(&(function))>(real_in(core, #function))

// A process may have several libraries, and a base's functions are not told which is meant. So each
// has a door of its own.
constexpr std::size_t kDoors = 8;
std::array<std::atomic<GetBase>, kDoors> behind_door;

const OrtApi* api_behind(std::size_t door, uint32_t version) {
  const OrtApiBase* real = behind_door[door].load()();
  if (core == nullptr) core = load_core();
  const auto served = MEMPLAN_OF_CORE(memplan_ort_api);
  return served != nullptr ? served(real, version) : real->GetApi(version);
}

template <std::size_t kDoor>
const OrtApiBase* open_door() {
  static constexpr OrtApiBase kBase = {
      [](uint32_t version) noexcept { return api_behind(kDoor, version); },
      []() noexcept { return behind_door[kDoor].load()()->GetVersionString(); }};
  return &kBase;
}

constexpr auto kOpenDoor = []<std::size_t... kAll>(std::index_sequence<kAll...>) {
  return std::array<GetBase, kDoors>{open_door<kAll>...};
}(std::make_index_sequence<kDoors>());

GetBase door_for(void* function) {
  const auto real = reinterpret_cast<GetBase>(function);
  for (std::size_t door = 0; door < kDoors; ++door) {
    GetBase known = nullptr;
    if (behind_door[door].compare_exchange_strong(known, real) || known == real)
      return kOpenDoor[door];
  }
  return real;
}

OrtStatus* add_provider(const char* function, OrtSessionOptions* options, uintptr_t argument,
                        const void* caller) {
  const auto library_of = MEMPLAN_OF_CORE(memplan_ort_library_of);
  void* maker = library_of != nullptr ? library_of(options) : nullptr;
  void* real = maker != nullptr ? real_in(maker, function) : real_anywhere(caller, function);
  if (real == nullptr) {
    const auto get_base = reinterpret_cast<GetBase>(real_anywhere(caller, kGetBase));
    return get_base()->GetApi(1)->CreateStatus(
        ORT_FAIL, "This build of ONNX Runtime lacks that execution provider.");
  }
  OrtStatus* status =
      reinterpret_cast<OrtStatus* (*)(OrtSessionOptions*, uintptr_t)>(real)(options, argument);
  if (status == nullptr && library_of != nullptr)
    MEMPLAN_OF_CORE(memplan_ort_note_provider)(options, function + kAddsProvider.size(),
                                               static_cast<int>(argument));
  return status;
}

[[gnu::noinline]] void* find_entry_point(void* library, const char* name, const void* caller) {
  void* found =
      library == RTLD_DEFAULT ? real_linked_by(caller, name) : next_dlsym()(library, name);
  if (found == nullptr && library == RTLD_DEFAULT) real_in(RTLD_NEXT, name);  // For dlerror().
  if (found == nullptr) return nullptr;
  if (object_at(found) == own_object()) return found;
  if (std::string_view(name) == kGetBase) return reinterpret_cast<void*>(door_for(found));
  void* own = next_dlsym()(dlopen(own_object()->l_name, RTLD_LAZY | RTLD_NOLOAD), name);
  return own != nullptr ? own : next_dlsym()(library, name);
}

}  // namespace

extern "C" {

const OrtApiBase* OrtGetApiBase() noexcept {
  const void* caller = __builtin_return_address(0);
  void* real = real_anywhere(caller, kGetBase);
  if (real == nullptr) {
    const char* cause = dlerror();
    std::fprintf(stderr,
                 "memplan: no ONNX Runtime was found: %s\n"
                 "  MEMPLAN_ONNXRUNTIME must be the path of libonnxruntime.so\n",
                 cause != nullptr ? cause : "that is memplan's own library");
    return nullptr;
  }
  // ONNX Runtime calls it too, for its own use.
  return object_at(real) == object_at(caller) ? reinterpret_cast<GetBase>(real)()
                                              : door_for(real)();
}

const OrtApiBase* memplan_stock_api_base(const OrtApiBase* base) {
  for (std::size_t door = 0; door < kDoors; ++door) {
    if (kOpenDoor[door]() == base) return behind_door[door].load()();
  }
  return base;
}

// The last call must be a jump, since the C library looks at who has called it.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): its names are reserved.
void* dlsym(void* library, const char* name) noexcept {
  if (library != RTLD_NEXT &&
      (std::string_view(name) == kGetBase || std::string_view(name).starts_with(kAddsProvider)))
    return find_entry_point(library, name, __builtin_return_address(0));
  return next_dlsym()(library, name);
}

// The header declares some of them, with a number or a text as the second parameter.
#define MEMPLAN_PROVIDER(name)                                                                \
  OrtStatus* add_##name(OrtSessionOptions* options, uintptr_t argument) __asm__(              \
      "OrtSessionOptionsAppendExecutionProvider_" #name);                                     \
  OrtStatus* add_##name(OrtSessionOptions* options, uintptr_t argument) {                     \
    return add_provider("OrtSessionOptionsAppendExecutionProvider_" #name, options, argument, \
                        __builtin_return_address(0));                                         \
  }
MEMPLAN_PROVIDER(ACL)
MEMPLAN_PROVIDER(ArmNN)
MEMPLAN_PROVIDER(CPU)
MEMPLAN_PROVIDER(CUDA)
MEMPLAN_PROVIDER(Dnnl)
MEMPLAN_PROVIDER(MIGraphX)
MEMPLAN_PROVIDER(OpenVINO)
MEMPLAN_PROVIDER(ROCM)
MEMPLAN_PROVIDER(Rknpu)
MEMPLAN_PROVIDER(Tensorrt)
MEMPLAN_PROVIDER(VSINPU)
}
