#include <memplan/onnxruntime.h>

#include <dlfcn.h>

#include "runtime/ort/facts/ort_facts.h"
#include "runtime/ort_arena/recorded_model.h"
#include "schema/base/files.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

using ort_arena::Allocator;
using ort_arena::RecordingFile;

constexpr double kServingEffort = 0.03;  // A request waits for this.

// A table of functions does not tell its version, but the library that it lies in does.
const OrtApiBase* base_of(const OrtApi& api) {
  Dl_info place{};
  if (dladdr(reinterpret_cast<void*>(api.CreateEnv), &place) == 0) return nullptr;
  void* library = dlopen(place.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  void* entry = library != nullptr ? dlsym(library, "OrtGetApiBase") : nullptr;
  return entry != nullptr ? reinterpret_cast<decltype(&OrtGetApiBase)>(entry)() : nullptr;
}

absl::Status check_serves_cuda(const OrtApiBase& base) {
  if (minor_version_of(base) >= ort_arena::kAllocatorVersion) return absl::OkStatus();
  return refused("an OrtArena on CUDA needs ONNX Runtime 1.", ort_arena::kAllocatorVersion,
                 " or later, not ", base.GetVersionString(),
                 ", which does not say on which stream memory is used");
}

}  // namespace

absl::StatusOr<OrtArena::Run> OrtArena::Run::of(
    absl::FunctionRef<absl::StatusOr<std::shared_ptr<ort_arena::RunState>>()> begin) {
  MEMPLAN_ASSIGN_OR_RETURN(auto run, without_exceptions(begin));
  return Run(std::move(run));
}

// If packing fails, the next run is simply recorded again.
OrtArena::Run::~Run() {
  if (run_ != nullptr) without_exceptions([&] { return Allocator::end(*run_); }).IgnoreError();
}

absl::StatusOr<OrtArena> OrtArena::create(const OrtApi& api, const OrtArenaOptions& options) {
  return without_exceptions([&]() -> absl::StatusOr<OrtArena> {
    MEMPLAN_ASSIGN_OR_RETURN(const Device device,
                             options.device ? *options.device : Device::cuda());
    if (const OrtApiBase* base = device.is_cuda() ? base_of(api) : nullptr)
      MEMPLAN_RETURN_IF_ERROR(check_serves_cuda(*base));
    MEMPLAN_ASSIGN_OR_RETURN(auto allocator, Allocator::create(api, device, options));
    return OrtArena(std::move(allocator));
  });
}

absl::StatusOr<OrtArena> OrtArena::create(const OrtApiBase& base, const OrtArenaOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const OrtApi* api, api_of(base));
  MEMPLAN_ASSIGN_OR_RETURN(OrtArena arena, create(*api, options));
  if (arena.allocator_->is_cuda()) MEMPLAN_RETURN_IF_ERROR(check_serves_cuda(base));
  return arena;
}

absl::StatusOr<bool> OrtArena::is_recorded_on_cuda(const std::string& path) {
  MEMPLAN_ASSIGN_OR_RETURN(const RecordingFile file,
                           ort_arena::load_recording_file(path, /*alignment=*/1));
  return file.session.is_on_cuda();
}

absl::StatusOr<OrtArena::Model> OrtArena::start_model(const OrtSessionFacts& session) const {
  MEMPLAN_ASSIGN_OR_RETURN(auto model, without_exceptions([&] {
                             return ort_arena::RecordedModel::start(allocator_, session);
                           }));
  return Model(std::move(model));
}

OrtAllocator* OrtArena::allocator() const { return allocator_.get(); }
void OrtArena::trim() const { allocator_->trim(); }
OrtArenaStats OrtArena::stats() const { return allocator_->stats(); }

absl::StatusOr<OrtArena::Model> OrtArena::load_model(const std::string& path) const {
  return without_exceptions([&]() -> absl::StatusOr<Model> {
    MEMPLAN_ASSIGN_OR_RETURN(RecordingFile file,
                             ort_arena::load_recording_file(path, allocator_->alignment()));
    if (!file.is_of_a_model() || file.items.empty())
      return invalid(
          printable(path),
          ": these are recordings of keys, not of `memplan record`; use load_recordings");
    if (file.session.is_on_cuda() && !allocator_->is_cuda())
      return invalid(printable(path), ": it was recorded on CUDA, and the arena is on the host");
    Bytes largest = 0;
    for (const RecordingFile::Item& item : file.items) {
      if (!item.recording->holds_outputs) largest = std::max(largest, item.recording->arena_bytes);
    }
    MEMPLAN_RETURN_IF_ERROR(with_context(printable(path), allocator_->reserve(largest)));
    return Model(std::make_shared<ort_arena::RecordedModel>(allocator_, std::move(file)));
  });
}

absl::StatusOr<OrtArena::Run> OrtArena::begin_run(const std::string& key, Stream stream) const {
  return Run::of(
      [&] { return allocator_->begin(allocator_->tracked_for(key), stream, kServingEffort); });
}

absl::StatusOr<OrtArena::Run> OrtArena::begin_binding() const {
  return Run::of([&] { return allocator_->begin(nullptr, nullptr, /*pack_effort=*/0); });
}

absl::Status OrtArena::save_recordings(const std::string& path) const {
  return without_exceptions([&] {
    RecordingFile file;
    for (const auto& [key, recording] : allocator_->recordings_by_key())
      file.items.push_back({key, {}, recording});
    return write_file_atomically(path, serialize_recordings(file));
  });
}

absl::Status OrtArena::load_recordings(const std::string& path) const {
  return without_exceptions([&] {
    MEMPLAN_ASSIGN_OR_RETURN(const RecordingFile file,
                             ort_arena::load_recording_file(path, allocator_->alignment()));
    if (file.is_of_a_model())
      return invalid(printable(path), ": this is a file of `memplan record`; use load_model");
    for (const RecordingFile::Item& item : file.items) allocator_->put(item.key, item.recording);
    return absl::OkStatus();
  });
}

absl::Status OrtArena::export_csv(const std::string& key, const std::string& path) const {
  return without_exceptions([&] {
    const auto recordings = allocator_->recordings_by_key();
    if (!recordings.contains(key))
      return absl::NotFoundError("there is no recording of " + quote(key));
    return write_file_atomically(path, ort_arena::format_trace_csv(*recordings.at(key)));
  });
}

}  // namespace memplan
