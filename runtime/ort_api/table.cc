// Our table is a copy of the real one. Every entry that can reach a session, its options or a
// binding is replaced, unless the real handle gives the right answer by itself. Those that plans
// can follow are served, and the rest are watched, so that what they touch goes to stock.
#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <filesystem>

#include "runtime/ort/facts/ort_facts.h"
#include "runtime/ort_api/option_entries.h"
#include "runtime/ort_api/preloaded.h"
#include "runtime/ort_api/session_entries.h"
#include "runtime/ort_api/watched_entry.h"
#include "schema/base/variables.h"

namespace memplan::ort_api {
namespace {

constexpr int kOldestRelease = 23;
// A table does not tell its length. So for another release, these must be looked up.
constexpr int kNewestRelease = 32;
constexpr std::size_t kEntriesOfNewest = 429;
constexpr std::size_t kMostEntriesOfEditor = 32;
constexpr std::size_t kEntriesByName = 415;  // Those of 1.24, whose header this is built with.
constexpr std::size_t kGetExperimentalFunction = 422;
constexpr std::size_t kMostLibraries = 3;

template <typename Named, std::size_t kEntries>
union Table {
  Named named;
  std::array<void*, kEntries> entries;

  // An older release's is shorter. What follows it is copied too, and never called.
  explicit Table(const Named& real) { std::memcpy(&entries, &real, sizeof(entries)); }
};

template <typename Function>
void watch(Function& entry, const std::string& name, bool returns_status = true) {
  entry = reinterpret_cast<Function>(
      watched_entry(reinterpret_cast<void*>(entry), name, returns_status));
}
#define MEMPLAN_WATCH(entry) watch(table.entry, #entry)

void watch_the_rest(OrtApi& table) {
  MEMPLAN_WATCH(AddCustomOpDomain);
  MEMPLAN_WATCH(AddExternalInitializers);
  MEMPLAN_WATCH(AddExternalInitializersFromFilesInMemory);
  MEMPLAN_WATCH(AddFreeDimensionOverride);
  MEMPLAN_WATCH(AddFreeDimensionOverrideByName);
  MEMPLAN_WATCH(AddInitializer);
  MEMPLAN_WATCH(DisablePerSessionThreads);
  MEMPLAN_WATCH(EnableOrtCustomOps);
  MEMPLAN_WATCH(RegisterCustomOpsUsingFunction);
  MEMPLAN_WATCH(RunOptionsAddActiveLoraAdapter);
  MEMPLAN_WATCH(SessionGetEpDeviceForInputs);
  MEMPLAN_WATCH(SessionGetEpDeviceForOutputs);
  MEMPLAN_WATCH(SessionGetMemoryInfoForInputs);
  MEMPLAN_WATCH(SessionGetMemoryInfoForOutputs);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_CANN);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_Dnnl);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_MIGraphX);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_OpenVINO);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_OpenVINO_V2);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_ROCM);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_TensorRT);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_TensorRT_V2);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_V2);
  MEMPLAN_WATCH(SessionOptionsAppendExecutionProvider_VitisAI);
  MEMPLAN_WATCH(SessionOptionsSetCustomCreateThreadFn);
  MEMPLAN_WATCH(SessionOptionsSetCustomJoinThreadFn);
  MEMPLAN_WATCH(SessionOptionsSetCustomThreadCreationOptions);
  MEMPLAN_WATCH(SessionOptionsSetEpSelectionPolicy);
  MEMPLAN_WATCH(SessionOptionsSetEpSelectionPolicyDelegate);
  MEMPLAN_WATCH(Session_GetEpGraphAssignmentInfo);
  MEMPLAN_WATCH(SetEpDynamicOptions);
}

// The sessions that it makes are stock's, but it can be given any.
const OrtModelEditorApi* watched_editor(const OrtModelEditorApi* real) {
  if (real == nullptr) return nullptr;
  OrtModelEditorApi& table = (new Table<OrtModelEditorApi, kMostEntriesOfEditor>(*real))->named;
  MEMPLAN_WATCH(SessionGetOpsetForDomain);
  MEMPLAN_WATCH(ApplyModelToModelEditorSession);
  MEMPLAN_WATCH(FinalizeModelEditorSession);
  return &table;
}

// Each is set once, under ProcessLocks::loading.
template <std::size_t kNumber>
const Library* numbered_library = nullptr;

template <std::size_t kNumber>
const OrtApi* table_for(const Library* library) {
  constexpr const Library* const& kLibrary = numbered_library<kNumber>;
  numbered_library<kNumber> = library;
  auto& table = *new Table<OrtApi, kEntriesOfNewest>(library->api);
  follow_session_options<kLibrary>(table.named);
  follow_run_options<kLibrary>(table.named);
  serve_sessions<kLibrary>(table.named);
  describe_sessions<kLibrary>(table.named);
  serve_bindings<kLibrary>(table.named);
  watch_the_rest(table.named);
  static const OrtModelEditorApi* const editor = watched_editor(library->api.GetModelEditorApi());
  table.named.GetModelEditorApi = []() noexcept { return editor; };

  for (std::size_t i = kEntriesByName; i < kEntriesOfNewest; ++i) {
    if (i != kGetExperimentalFunction)
      watch(table.entries[i], absl::StrCat("entry ", i, " of ONNX Runtime's table"), false);
  }
  auto find_function =
      reinterpret_cast<void* (*)(const char*)>(table.entries[kGetExperimentalFunction]);
  replace_entry(find_function, [](auto real, const char* name) {
    void* function = real(name);
    return function != nullptr ? watched_entry(function, name, false) : nullptr;
  });
  table.entries[kGetExperimentalFunction] = reinterpret_cast<void*>(find_function);
  return &table.named;
}

// The handle is never closed, since the program may close its own while we have sessions.
const Library* library_at(const OrtApiBase& base, const OrtApi& api) {
  Dl_info place{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(base.GetApi), &place, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  void* handle = object != nullptr && *object->l_name != '\0'
                     ? dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD)
                     : nullptr;
  if (handle != nullptr && dlsym(handle, "OrtGetApiBase") == nullptr) handle = nullptr;
  std::error_code no_file;
  return new Library{base, api, handle,
                     handle != nullptr ? std::filesystem::canonical(object->l_name, no_file) : ""};
}

const OrtApi* served_table(const OrtApiBase& base, const OrtApi& real) {
  constexpr std::array<decltype(&table_for<0>), kMostLibraries> kMakers = {
      table_for<0>, table_for<1>, table_for<2>};
  static auto* const tables = new std::map<const OrtApi*, const OrtApi*>();
  static std::size_t served = 0;
  const std::scoped_lock lock(session::process_locks().loading);
  const OrtApi*& table = (*tables)[&real];
  if (table != nullptr) return table;
  const int release = minor_version_of(base);
  const bool is_known =
      base.GetVersionString()[0] == '1' && release >= kOldestRelease && release <= kNewestRelease;
  if (is_known && served < kMostLibraries) return table = kMakers[served++](library_at(base, real));
  warn(absl::StrCat(
      "memplan: stock ONNX Runtime ", base.GetVersionString(),
      " serves all of its sessions, since ",
      is_known ? absl::StrCat("the process has ", served, " others")
               : absl::StrCat("memplan knows only 1.", kOldestRelease, " to 1.", kNewestRelease)));
  return table = &real;
}

}  // namespace
}  // namespace memplan::ort_api

using namespace memplan;
using namespace memplan::ort_api;

const OrtApi* memplan_ort_api(const OrtApiBase* base, uint32_t version) {
  base = session::stock_base_of(base);
  const OrtApi* real = base->GetApi(version);
  return real == nullptr || variable_or("MEMPLAN", "") == "off" ? real : served_table(*base, *real);
}

void* memplan_ort_library_of(const OrtSessionOptions* options) {
  const std::optional<NotedSessionOptions> noted = SideTable<NotedSessionOptions>::copy(options);
  return noted ? noted->library->handle : nullptr;
}

void memplan_ort_note_provider(const OrtSessionOptions* options, const char* provider,
                               int argument) {
  SideTable<NotedSessionOptions>::change(
      options, [&](NotedSessionOptions& noted) { noted.add_provider(provider, argument); });
}
