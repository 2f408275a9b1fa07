// ONNX Runtime's options cannot be read back, so their setters are noted as they are called.
#pragma once

#include <optional>
#include <set>
#include <stop_token>

#include <memplan/inference_session.h>

#include "runtime/ort_api/library.h"

namespace memplan::ort_api {

struct NotedSessionOptions {
  const Library* library = nullptr;
  InferenceOptions own = {};  // Without the device, which is only opened for a session.
  std::optional<int> cuda_device = std::nullopt;
  std::optional<Stream> stream = std::nullopt;  // The program's, for all of the session's work.
  bool prefers_cpu = false;                     // That provider has been added, ahead of any later.
  std::set<std::string> not_understood = {};    // The calls that only stock can follow.

  void note_unless(bool is_understood, const char* call);
  void add_provider(absl::string_view name, int argument);  // By its function outside the table.
  void add_cuda(int device, std::map<std::string, std::string> options = {},
                void* stream = nullptr);
  void add_cuda(const OrtCUDAProviderOptions& options);
  void add_cuda(const OrtCUDAProviderOptionsV2& options);
  // Unimplemented if only stock can serve such a session.
  absl::StatusOr<InferenceOptions> for_plans() const;
};

struct NotedRunOptions {
  std::stop_source stop;
  std::optional<Stream> stream;
  bool shrinks = false;
  bool synchronizes = true;
  std::string not_understood;  // A call that only stock can follow.

  void add_entry(absl::string_view key, absl::string_view value);
};

}  // namespace memplan::ort_api
