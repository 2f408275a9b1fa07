#pragma once

#include <memory>
#include <vector>

#include <memplan/device_stream.h>
#include <memplan/device_tensor.h>

#include "runtime/weights/weight_file.h"

namespace memplan::session {

// Where a large weight's bytes are on the host, for as long as its session lives.
struct StoredWeight {
  Bytes bytes = 0;
  std::shared_ptr<WeightFile> file = nullptr;
  std::vector<FileRange> ranges = {};  // In that: its own bytes, and then its prepacked forms.
  const std::byte* data = nullptr;     // Null if only ONNX Runtime maps it.
  DeviceTensor copy = {};              // Set if `data` is in no file.
  bool is_streamed = false;

  // Calls `read`, which reads `data`. It fails if the file may have had other bytes meanwhile.
  absl::Status reading(absl::FunctionRef<absl::Status()> read) const;
  // Unless it `keeps_pages`, the file's are let go behind it.
  absl::Status upload(std::byte* to, const DeviceStream& stream, bool keeps_pages) const;
  void let_go() const;
};

}  // namespace memplan::session
