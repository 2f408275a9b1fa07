#pragma once

#include <memory>
#include <mutex>
#include <string>

#include <absl/status/statusor.h>
#include <onnxruntime_c_api.h>

#include "runtime/adapters/session/value.h"

namespace memplan::session {

// ONNX Runtime and its environment. Lives until the process ends. Thread-safe.
class OrtLibrary {
 public:
  // Opens the library for memplan alone, with one pool of threads. `path` may be empty, and
  // `threads` 0, for the defaults of SessionOptions.
  static absl::StatusOr<const OrtLibrary*> open(const std::string& path, int threads);
  // One that the process has already. Its environment may have no pool of threads.
  static absl::StatusOr<const OrtLibrary*> share(const OrtApiBase* base);

  // With memplan's allocator, which no other session of the environment gets.
  absl::StatusOr<OrtSession*> create_session(const std::string& model,
                                             const OrtSessionOptions* options) const;

  const char* version() const { return version_; }
  const OrtApi& api() const { return *api_; }

  // Takes `status` over.
  absl::Status check(OrtStatus* status) const {
    return status == nullptr ? absl::OkStatus() : refusal(status);
  }

  // Gives the value an OrtValue if it has none.
  absl::StatusOr<OrtValue*> wrap(Value& value) const;
  // Takes over what a kernel allocated.
  absl::StatusOr<Value> adopt(OrtValue* made) const;

 private:
  absl::Status start(const OrtApiBase* base);
  absl::Status make_environment(int threads);
  absl::Status refusal(OrtStatus* status) const;

  const char* version_ = nullptr;
  const OrtApi* api_ = nullptr;
  OrtEnv* environment_ = nullptr;
  OrtMemoryInfo* memory_info_ = nullptr;
  struct Allocator : OrtAllocator {
    const OrtMemoryInfo* info;
  };
  mutable Allocator allocator_{};
  mutable std::mutex registration_mutex_;
};

}  // namespace memplan::session
