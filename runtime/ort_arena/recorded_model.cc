#include "runtime/ort_arena/recorded_model.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "schema/base/files.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"

namespace memplan::ort_arena {
namespace {

constexpr double kExportEffort = 0.1;
constexpr const char* kBoundKey = "bound";  // In a file, of the runs that have an IoBinding.

// Of the size and the first MiB, where the graph is, so that no large file is read. Never 0.
absl::StatusOr<std::uint64_t> digest_of(const OrtSessionFacts& facts) {
  constexpr std::size_t kHeadBytes = 1 << 20;
  Fnv1a hash;
  if (facts.model_bytes) {
    hash.add_number(facts.model_bytes->size());
    hash.add_bytes(facts.model_bytes->substr(0, kHeadBytes));
    return hash.value() | 1;
  }
  std::ifstream file(facts.model_path, std::ios::binary);
  if (!file) return file_error("open", facts.model_path);
  std::string head(kHeadBytes, '\0');
  head.resize(file.read(head.data(), kHeadBytes).gcount());
  hash.add_number(std::filesystem::file_size(facts.model_path));
  hash.add_bytes(head);
  return hash.value() | 1;
}

bool covers(const std::vector<OrtInputShape>& recorded, absl::Span<const OrtInputShape> inputs) {
  return std::ranges::all_of(recorded, [&](const OrtInputShape& own) {
    const auto* given = std::ranges::find(inputs, own.name, &OrtInputShape::name);
    return given != inputs.end() && std::ranges::equal(given->shape, own.shape, std::less_equal());
  });
}

double elements_of(const std::vector<OrtInputShape>& inputs) {
  double total = 0;
  for (const OrtInputShape& input : inputs) {
    double count = 1;
    // So that an empty input still tells its other dims.
    for (const std::int64_t dim : input.shape) count *= static_cast<double>(dim) + 0.5;
    total += count;
  }
  return total;
}

}  // namespace

RecordedModel::RecordedModel(std::shared_ptr<Allocator> arena, RecordingFile file)
    : arena_(std::move(arena)), session_(std::move(file.session)) {
  for (RecordingFile::Item& item : file.items)
    tracked_for(size_for(item.inputs), item.key == kBoundKey, std::move(item.recording));
}

absl::StatusOr<std::shared_ptr<RecordedModel>> RecordedModel::start(
    std::shared_ptr<Allocator> arena, const OrtSessionFacts& facts) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::uint64_t digest, digest_of(facts));
  const RecordedSession session{std::filesystem::path(facts.model_path).filename(),
                                digest,
                                facts.onnxruntime_version,
                                facts.provider,
                                facts.threads.value_or(0),
                                facts.reuses_buffers.value_or(true)};
  return std::make_shared<RecordedModel>(std::move(arena), RecordingFile{.session = session});
}

RecordedModel::Size& RecordedModel::size_for(const std::vector<OrtInputShape>& inputs) {
  const auto same = std::ranges::find_if(sizes_, [&](const Size& size) {
    return covers(size.inputs, inputs) && covers(inputs, size.inputs);
  });
  if (same != sizes_.end()) return *same;
  const double elements = elements_of(inputs);
  return *sizes_.insert(std::ranges::upper_bound(sizes_, elements, {}, &Size::elements),
                        {inputs, elements});
}

const std::shared_ptr<TrackedRecording>& RecordedModel::tracked_for(
    Size& size, bool is_bound, std::shared_ptr<const Recording> first) {
  std::shared_ptr<TrackedRecording>& tracked = is_bound ? size.bound : size.plain;
  if (tracked != nullptr) return tracked;
  tracked = std::make_shared<TrackedRecording>(std::move(first), /*is_warm=*/true);
  arena_->watch(tracked);
  return tracked;
}

absl::StatusOr<std::shared_ptr<RunState>> RecordedModel::begin_run(
    absl::Span<const OrtInputShape> inputs, Stream stream, bool is_bound) {
  std::unique_lock lock(mutex_);
  if (sizes_.empty()) return refused("the model has no recordings");
  const auto found =
      std::ranges::find_if(sizes_, [&](const Size& size) { return covers(size.inputs, inputs); });
  Size& size = found != sizes_.end() ? *found : sizes_.back();
  std::shared_ptr<TrackedRecording> tracked = is_bound ? size.bound : size.plain;
  if (tracked == nullptr) {
    tracked =
        tracked_for(size, is_bound, arena_->recording_of(*(is_bound ? size.plain : size.bound)));
    tracked->is_borrowed = true;
  }
  lock.unlock();
  return arena_->begin(std::move(tracked), stream, kExportEffort);
}

absl::StatusOr<std::shared_ptr<RunState>> RecordedModel::begin_recording(
    const std::vector<OrtInputShape>& inputs, bool is_bound) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<TrackedRecording> tracked = tracked_for(size_for(inputs), is_bound, nullptr);
  lock.unlock();
  return arena_->begin(std::move(tracked), nullptr, kExportEffort);
}

void RecordedModel::forget(absl::Span<const OrtInputShape> inputs) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(sizes_, [&](const Size& size) {
    return std::ranges::equal(size.inputs, inputs, {}, &OrtInputShape::shape,
                              &OrtInputShape::shape);
  });
}

absl::StatusOr<bool> RecordedModel::is_for_model(const OrtSessionFacts& facts) const {
  if (facts.model_path.empty() && !facts.model_bytes) return true;
  MEMPLAN_ASSIGN_OR_RETURN(const std::uint64_t digest, digest_of(facts));
  return digest == session_.model_digest;
}

absl::StatusOr<std::vector<std::string>> RecordedModel::warnings(
    const OrtSessionFacts& facts) const {
  std::vector<std::string> warnings;
  const auto add = [&](const auto&... parts) {
    warnings.push_back(absl::StrCat("the recording was made ", parts...,
                                    ", so runs may need more memory until it adapts"));
  };
  MEMPLAN_ASSIGN_OR_RETURN(const bool is_same_model, is_for_model(facts));
  if (!is_same_model)
    add("of another model file",
        session_.model_name.empty() ? "" : " (" + printable(session_.model_name) + ")");
  if (!facts.onnxruntime_version.empty() &&
      facts.onnxruntime_version != session_.onnxruntime_version)
    add("with ONNX Runtime ", printable(session_.onnxruntime_version), ", not ",
        facts.onnxruntime_version);
  if (!facts.provider.empty() && facts.provider != session_.provider)
    add("with ", printable(session_.provider), ", not ", facts.provider);
  if (facts.threads && *facts.threads != session_.threads)
    add("with threads set to ", session_.threads, ", not ", *facts.threads);
  if (facts.reuses_buffers && *facts.reuses_buffers != session_.reuses_buffers)
    add("with ONNX Runtime's buffer reuse ", session_.reuses_buffers ? "on" : "off");
  return warnings;
}

RecordingFile RecordedModel::to_file() {
  RecordingFile file{.session = session_};
  const std::scoped_lock lock(mutex_);
  for (const Size& size : sizes_) {
    for (const auto& [key, tracked] : {std::pair("", size.plain), {kBoundKey, size.bound}}) {
      if (auto recording = tracked != nullptr ? arena_->recording_of(*tracked) : nullptr)
        file.items.push_back({key, size.inputs, std::move(recording)});
    }
  }
  return file;
}

}  // namespace memplan::ort_arena
