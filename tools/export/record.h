#pragma once

#include <functional>
#include <string>
#include <vector>

#include <absl/status/statusor.h>

#include <memplan/datum_type.h>

namespace memplan::execute {

struct RecordOptions {
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::string data_folder;  // Real requests, in place of the two above.
  int threads = 0;
  std::function<void(const std::string& activity)> on_progress;
};

struct RecordedInput {
  std::string name;
  DatumType dtype = DatumType::kUndefined;
  std::vector<std::int64_t> shape;
};

// The inputs at each size that record() runs at, the largest first.
absl::StatusOr<std::vector<std::vector<RecordedInput>>> sizes_to_record(
    const std::string& model_path, const RecordOptions& options);

struct Recorded {
  std::string file_bytes;
  std::string summary;
  std::vector<std::string> warnings;
};

// Runs the model in stock ONNX Runtime, with its default optimizations, on the CPU.
absl::StatusOr<Recorded> record(const std::string& model_path, const RecordOptions& options);

}  // namespace memplan::execute
