#pragma once

#include <mutex>
#include <vector>

#include "runtime/ort_arena/allocator.h"
#include "runtime/ort_arena/recording_file.h"

namespace memplan::ort_arena {

// One model's recordings at several sizes. Thread-safe.
class RecordedModel {
 public:
  RecordedModel(std::shared_ptr<Allocator> arena, RecordingFile file);
  // With no recordings yet.
  static absl::StatusOr<std::shared_ptr<RecordedModel>> start(std::shared_ptr<Allocator> arena,
                                                              const OrtSessionFacts& facts);

  absl::StatusOr<std::shared_ptr<RunState>> begin_run(absl::Span<const OrtInputShape> inputs,
                                                      Stream stream, bool is_bound);
  // Adds a size, or lets one that it has grow. The session must have run before, so that what it
  // allocates only once is left out.
  absl::StatusOr<std::shared_ptr<RunState>> begin_recording(
      const std::vector<OrtInputShape>& inputs, bool is_bound);

  void forget(absl::Span<const OrtInputShape> inputs);  // For a recording whose run failed.

  absl::StatusOr<std::vector<std::string>> warnings(const OrtSessionFacts& facts) const;
  absl::StatusOr<bool> is_for_model(const OrtSessionFacts& facts) const;
  RecordingFile to_file();

  Allocator& arena() const { return *arena_; }

 private:
  struct Size {
    std::vector<OrtInputShape> inputs;
    double elements = 0;
    // With an IoBinding, ONNX Runtime copies no inputs in the run, and outputs stay on the device.
    std::shared_ptr<TrackedRecording> plain;
    std::shared_ptr<TrackedRecording> bound;
  };

  Size& size_for(const std::vector<OrtInputShape>& inputs);  // These two need the lock.
  const std::shared_ptr<TrackedRecording>& tracked_for(Size& size, bool is_bound,
                                                       std::shared_ptr<const Recording> first);

  const std::shared_ptr<Allocator> arena_;
  const RecordedSession session_;
  std::mutex mutex_;
  std::vector<Size> sizes_;  // Smallest first.
};

}  // namespace memplan::ort_arena
