// OrtArena::Model: serving from a model's recordings, and making them.

#include <algorithm>

#include "runtime/ort/facts/ort_facts.h"
#include "runtime/ort_arena/recorded_model.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"

namespace memplan {
namespace {

// Empty for a value that is not a tensor.
absl::StatusOr<std::vector<std::int64_t>> shape_of(const OrtApi& api, const OrtValue* value) {
  int is_tensor = 0;
  if (value != nullptr) MEMPLAN_RETURN_IF_ERROR(take_status(api, api.IsTensor(value, &is_tensor)));
  if (is_tensor == 0) return std::vector<std::int64_t>();
  OrtTensorTypeAndShapeInfo* info = nullptr;
  MEMPLAN_RETURN_IF_ERROR(take_status(api, api.GetTensorTypeAndShape(value, &info)));
  const std::shared_ptr<OrtTensorTypeAndShapeInfo> owner(info, api.ReleaseTensorTypeAndShapeInfo);
  std::size_t rank = 0;
  MEMPLAN_RETURN_IF_ERROR(take_status(api, api.GetDimensionsCount(info, &rank)));
  std::vector<std::int64_t> shape(rank);
  MEMPLAN_RETURN_IF_ERROR(take_status(api, api.GetDimensions(info, shape.data(), rank)));
  return shape;
}

}  // namespace

absl::StatusOr<OrtArena::Run> OrtArena::Model::begin_run(const char* const* input_names,
                                                         const OrtValue* const* inputs,
                                                         std::size_t count, Stream stream) const {
  return without_exceptions([&]() -> absl::StatusOr<Run> {
    std::vector<OrtInputShape> shapes(count);
    for (std::size_t i = 0; i < count; ++i) {
      shapes[i].name = input_names[i];
      MEMPLAN_ASSIGN_OR_RETURN(shapes[i].shape, shape_of(model_->arena().api(), inputs[i]));
    }
    return begin_run(shapes, stream);
  });
}

absl::StatusOr<OrtArena::Run> OrtArena::Model::begin_run(absl::Span<const OrtInputShape> inputs,
                                                         Stream stream) const {
  return Run::of([&] { return model_->begin_run(inputs, stream, /*is_bound=*/false); });
}

absl::StatusOr<OrtArena::Run> OrtArena::Model::begin_bound_run(
    absl::Span<const OrtInputShape> inputs, Stream stream) const {
  return Run::of([&] { return model_->begin_run(inputs, stream, /*is_bound=*/true); });
}

absl::StatusOr<OrtArena::Run> OrtArena::Model::begin_recording(
    const std::vector<OrtInputShape>& inputs) const {
  return Run::of([&] { return model_->begin_recording(inputs, /*is_bound=*/false); });
}

absl::StatusOr<std::vector<std::string>> OrtArena::Model::record(const OrtRequests& given) const {
  using enum OrtRequests::Step;
  const auto record_step = [&](std::size_t request, OrtRequests::Step step) {
    const auto begin = [&] {
      return model_->begin_recording(given.requests[request].inputs, step == kRunBound);
    };
    MEMPLAN_ASSIGN_OR_RETURN(const Run run, Run::of(begin));
    return given.perform(request, step);
  };
  const auto record_request = [&](std::size_t request) {
    MEMPLAN_RETURN_IF_ERROR(record_step(request, kRun));
    if (!given.binds) return absl::OkStatus();
    MEMPLAN_RETURN_IF_ERROR(given.perform(request, kBindInputs));
    return record_step(request, kRunBound);
  };

  return without_exceptions([&]() -> absl::StatusOr<std::vector<std::string>> {
    if (given.requests.empty()) return invalid("there is no request to record");
    // What a session allocates only once is no part of a run.
    MEMPLAN_RETURN_IF_ERROR(with_context(given.requests[0].label, given.perform(0, kRun)));
    std::vector<std::string> warnings;
    for (std::size_t index = 0; index < given.requests.size(); ++index) {
      const auto& [label, inputs] = given.requests[index];
      const absl::Status status = record_request(index);
      if (status.ok()) continue;
      model_->forget(inputs);
      if (!given.are_made_up || index == 0 || absl::IsCancelled(status))
        return with_context(label, status);
      warnings.push_back(absl::StrCat(label, " is left out: ", status.message()));
    }
    return warnings;
  });
}

absl::Status OrtArena::Model::save(const std::string& path) const {
  return without_exceptions(
      [&] { return write_file_atomically(path, serialize_recordings(model_->to_file())); });
}

absl::StatusOr<std::vector<std::string>> OrtArena::Model::warnings(
    const OrtSessionFacts& session) const {
  return without_exceptions([&] { return model_->warnings(session); });
}

absl::StatusOr<bool> OrtArena::Model::is_for_model_of(const OrtSessionFacts& session) const {
  return without_exceptions([&] { return model_->is_for_model(session); });
}

OrtModelSummary OrtArena::Model::summary() const {
  const ort_arena::RecordingFile file = model_->to_file();
  OrtModelSummary summary{.recordings = std::ssize(file.items),
                          .reuses_buffers = file.session.reuses_buffers};
  if (file.items.empty()) return summary;
  const auto bytes_of = [](const auto& item) { return item.recording->arena_bytes; };
  const ort_arena::Recording& largest =
      *std::ranges::max_element(file.items, {}, bytes_of)->recording;
  summary.smallest_arena_bytes = bytes_of(*std::ranges::min_element(file.items, {}, bytes_of));
  summary.arena_bytes = largest.arena_bytes;
  summary.peak_bytes = largest.peak_bytes;
  summary.allocations = std::ssize(largest.entries);
  return summary;
}

}  // namespace memplan
