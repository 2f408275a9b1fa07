#pragma once

#include <memory>
#include <string>
#include <vector>

#include <memplan/onnxruntime.h>

#include "runtime/ort_arena/recording.h"

namespace memplan::ort_arena {

struct RecordedSession {
  std::string model_name;
  std::uint64_t model_digest = 0;
  std::string onnxruntime_version;
  std::string provider;
  int threads = 0;
  bool reuses_buffers = true;

  bool is_on_cuda() const {
    return provider == "CUDAExecutionProvider" || provider == "TensorrtExecutionProvider";
  }
};

struct RecordingFile {
  struct Item {
    std::string key;
    std::vector<OrtInputShape> inputs;
    std::shared_ptr<const Recording> recording;
  };

  std::vector<Item> items;
  RecordedSession session;  // Only in a file of `memplan record`.

  bool is_of_a_model() const { return session.model_digest != 0; }
};

std::string serialize_recordings(const RecordingFile& file);
// Reads every format that a release has written.
absl::StatusOr<RecordingFile> load_recording_file(const std::string& path, Bytes alignment);

}  // namespace memplan::ort_arena
