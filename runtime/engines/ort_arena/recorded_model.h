#pragma once

#include <mutex>
#include <vector>

#include "runtime/engines/ort_arena/arena_core.h"
#include "runtime/engines/ort_arena/recording_file.h"

namespace memplan::internal {

// One model's recordings at several sizes. Thread-safe.
class OrtModelCore {
 public:
  OrtModelCore(std::shared_ptr<OrtArenaCore> arena, RecordingFile file);
  // With no recordings yet.
  static absl::StatusOr<std::shared_ptr<OrtModelCore>> start(std::shared_ptr<OrtArenaCore> arena,
                                                             const OrtSessionFacts& facts);

  absl::StatusOr<OrtArena::Run> begin_run(absl::Span<const OrtInputShape> inputs, Stream stream,
                                          bool is_bound);
  // Adds a size, or lets one that it has grow. The session must have run before, so that what it
  // allocates only once is left out.
  absl::StatusOr<OrtArena::Run> begin_recording(const std::vector<OrtInputShape>& inputs,
                                                bool is_bound);

  void forget(absl::Span<const OrtInputShape> inputs);  // For a recording whose run failed.

  absl::StatusOr<std::vector<std::string>> warnings(const OrtSessionFacts& facts) const;
  absl::StatusOr<bool> is_for_model(const OrtSessionFacts& facts) const;
  RecordingFile to_file();

  OrtArenaCore& arena() const { return *arena_; }
  const RecordedSession& session() const { return session_; }

 private:
  struct Size {
    std::vector<OrtInputShape> inputs;
    double elements = 0;
    // With an IoBinding, ONNX Runtime copies no inputs in the run, and outputs stay on the device.
    std::shared_ptr<Knowledge> plain;
    std::shared_ptr<Knowledge> bound;
  };

  Size& size_for(const std::vector<OrtInputShape>& inputs);  // These two need the lock.
  const std::shared_ptr<Knowledge>& knowledge_of(Size& size, bool is_bound,
                                                 std::shared_ptr<const Recording> first);

  const std::shared_ptr<OrtArenaCore> arena_;
  const RecordedSession session_;
  std::mutex mutex_;
  std::vector<Size> sizes_;  // Smallest first.
};

// The adapter's own way into the private parts of its public types.
struct OrtAccess {
  static OrtArena arena(std::shared_ptr<OrtArenaCore> core) {
    OrtArena made;
    made.core_ = std::move(core);
    return made;
  }
  static OrtArena::Run run(std::shared_ptr<OrtRun> run) { return OrtArena::Run(std::move(run)); }
  static OrtArena::Model model(std::shared_ptr<OrtModelCore> core) {
    return OrtArena::Model(std::move(core));
  }
  static const std::shared_ptr<OrtArenaCore>& core(const OrtArena& arena) { return arena.core_; }
  static const std::shared_ptr<OrtModelCore>& core(const OrtArena::Model& model) {
    return model.core_;
  }
};

}  // namespace memplan::internal
