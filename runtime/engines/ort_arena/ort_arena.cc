#include <memplan/onnxruntime.h>

#include "runtime/engines/ort_arena/recorded_model.h"
#include "schema/base/files.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

using internal::OrtAccess;
using internal::OrtArenaCore;
using internal::RecordingFile;

constexpr double kServingEffort = 0.03;  // A request waits for this.

// Empty for a value that is not a tensor.
absl::StatusOr<std::vector<std::int64_t>> shape_of(const OrtArenaCore& arena,
                                                   const OrtValue* value) {
  const OrtApi& api = arena.api();
  int is_tensor = 0;
  if (value != nullptr) MEMPLAN_RETURN_IF_ERROR(arena.check(api.IsTensor(value, &is_tensor)));
  if (is_tensor == 0) return std::vector<std::int64_t>();
  OrtTensorTypeAndShapeInfo* info = nullptr;
  MEMPLAN_RETURN_IF_ERROR(arena.check(api.GetTensorTypeAndShape(value, &info)));
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> owner(info, api.ReleaseTensorTypeAndShapeInfo);
  std::size_t rank = 0;
  MEMPLAN_RETURN_IF_ERROR(arena.check(api.GetDimensionsCount(info, &rank)));
  std::vector<std::int64_t> shape(rank);
  MEMPLAN_RETURN_IF_ERROR(arena.check(api.GetDimensions(info, shape.data(), rank)));
  return shape;
}

}  // namespace

// If packing fails, the next run is simply recorded again.
OrtArena::Run::~Run() {
  if (run_ != nullptr) without_exceptions([&] { return OrtArenaCore::end(*run_); }).IgnoreError();
}

absl::StatusOr<OrtArena::Run> OrtArena::Model::begin_run(const char* const* input_names,
                                                         const OrtValue* const* inputs,
                                                         std::size_t count, Stream stream) const {
  return without_exceptions([&]() -> absl::StatusOr<Run> {
    std::vector<OrtInputShape> shapes(count);
    for (std::size_t i = 0; i < count; ++i) {
      shapes[i].name = input_names[i];
      MEMPLAN_ASSIGN_OR_RETURN(shapes[i].shape, shape_of(core_->arena(), inputs[i]));
    }
    return core_->begin_run(shapes, stream, /*is_bound=*/false);
  });
}

absl::StatusOr<OrtArena::Run> OrtArena::Model::begin_run(absl::Span<const OrtInputShape> inputs,
                                                         Stream stream) const {
  return without_exceptions([&] { return core_->begin_run(inputs, stream, /*is_bound=*/false); });
}

absl::StatusOr<OrtArena::Run> OrtArena::Model::begin_bound_run(
    absl::Span<const OrtInputShape> inputs, Stream stream) const {
  return without_exceptions([&] { return core_->begin_run(inputs, stream, /*is_bound=*/true); });
}

absl::StatusOr<std::vector<std::string>> OrtArena::Model::warnings(
    const OrtSessionFacts& session) const {
  return without_exceptions([&] { return core_->warnings(session); });
}

absl::StatusOr<OrtArena> OrtArena::create(const OrtApi& api, const OrtArenaOptions& options) {
  OrtArena arena;
  MEMPLAN_ASSIGN_OR_RETURN(arena.core_,
                           without_exceptions([&] { return OrtArenaCore::create(api, options); }));
  return arena;
}

OrtAllocator* OrtArena::allocator() const { return core_.get(); }
void OrtArena::shrink() const { core_->shrink(); }
OrtArenaStats OrtArena::stats() const { return core_->stats(); }

absl::StatusOr<OrtArena::Model> OrtArena::load_model(const std::string& path) const {
  return without_exceptions([&]() -> absl::StatusOr<Model> {
    MEMPLAN_ASSIGN_OR_RETURN(RecordingFile file,
                             internal::load_recording_file(path, core_->alignment()));
    if (!file.is_of_a_model() || file.items.empty())
      return invalid(
          printable(path),
          ": these are recordings of keys, not of `memplan record`; use load_recordings");
    if (file.session.is_on_cuda() && !core_->is_cuda())
      return invalid(printable(path), ": it was recorded on CUDA, and the arena is on the host");
    Bytes largest = 0;
    for (const RecordingFile::Item& item : file.items) {
      if (!item.recording->holds_outputs) largest = std::max(largest, item.recording->arena_bytes);
    }
    MEMPLAN_RETURN_IF_ERROR(with_context(printable(path), core_->reserve(largest)));
    return OrtAccess::model(std::make_shared<internal::OrtModelCore>(core_, std::move(file)));
  });
}

absl::StatusOr<OrtArena::Run> OrtArena::begin_run(const std::string& key, Stream stream) const {
  MEMPLAN_ASSIGN_OR_RETURN(auto run, without_exceptions([&] {
                             return core_->begin(core_->knowledge_of(key), stream, kServingEffort);
                           }));
  return OrtAccess::run(std::move(run));
}

absl::StatusOr<OrtArena::Run> OrtArena::begin_binding() const {
  MEMPLAN_ASSIGN_OR_RETURN(auto run, without_exceptions([&] {
                             return core_->begin(nullptr, nullptr, /*pack_effort=*/0);
                           }));
  return OrtAccess::run(std::move(run));
}

absl::Status OrtArena::save_recordings(const std::string& path) const {
  return without_exceptions([&] {
    RecordingFile file;
    for (const auto& [key, recording] : core_->recordings_by_key())
      file.items.push_back({key, {}, recording});
    return write_file_atomically(path, serialize_recordings(file));
  });
}

absl::Status OrtArena::load_recordings(const std::string& path) const {
  return without_exceptions([&] {
    MEMPLAN_ASSIGN_OR_RETURN(const RecordingFile file,
                             internal::load_recording_file(path, core_->alignment()));
    if (file.is_of_a_model())
      return invalid(printable(path), ": this is a file of `memplan record`; use load_model");
    for (const RecordingFile::Item& item : file.items) core_->put(item.key, item.recording);
    return absl::OkStatus();
  });
}

absl::Status OrtArena::export_csv(const std::string& key, const std::string& path) const {
  return without_exceptions([&] {
    const auto recordings = core_->recordings_by_key();
    if (!recordings.contains(key))
      return absl::NotFoundError("there is no recording of " + quote(key));
    return write_file_atomically(path, internal::format_trace_csv(*recordings.at(key)));
  });
}

}  // namespace memplan
