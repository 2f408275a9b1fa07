#pragma once

#include <map>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include <memplan/device_stream.h>

#include "runtime/ort/ort_library.h"

namespace memplan::session {

// A config entry of memplan's own, for comparing runs. With it, sessions seed their random nodes.
inline constexpr const char* kFixesNoise = "memplan.fixes_noise";
// Another, for a model's further sessions. With it, they draw other numbers than its first does.
inline constexpr const char* kDrawsOtherNoise = "memplan.draws_other_noise";

// Where kernels run: the CPU provider, or the CUDA provider on `stream`.
struct Provider {
  const OrtLibrary* ort = nullptr;
  DeviceStream stream;
  int threads = 1;
  std::vector<std::string> custom_op_libraries = {};
  std::map<std::string, std::string> cuda_options = {};
  std::map<std::string, std::string> config_entries = {};

  const Device& device() const { return stream.device(); }
};

// With its random nodes seeded as those two entries ask.
absl::StatusOr<std::string> serialized_for(const Provider& provider, const onnx::ModelProto& model);

// With the provider, its threads, custom operators and config entries. All else is ONNX Runtime's
// default.
absl::StatusOr<Owned<OrtSessionOptions>> session_options_for(const Provider& provider);

}  // namespace memplan::session
