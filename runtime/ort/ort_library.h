#pragma once

#include <functional>
#include <memory>
#include <string>

#include <absl/status/statusor.h>
#include <onnxruntime_c_api.h>

namespace memplan::session {

inline constexpr std::uint32_t kCustomOpVersion = 16;  // The first whose kernels return a status.

// A status's payload, with ONNX Runtime's own code, a space, and its own message.
inline constexpr const char* kOwnError = "memplan/onnxruntime-error";

// An object of ONNX Runtime's, with the function that releases it.
template <typename Object>
struct Release {
  void (*release)(Object*) = nullptr;
  void operator()(Object* object) const { release(object); }
};
template <typename Object>
using Owned = std::unique_ptr<Object, Release<Object>>;

// An ONNX Runtime and its one environment, which the application may share. Lives until the process
// ends. Thread-safe.
class OrtLibrary {
 public:
  // `path` may be empty, for the default of SessionOptions.
  static absl::StatusOr<const OrtLibrary*> open(const std::string& path);
  static absl::StatusOr<const OrtLibrary*> of(const OrtApiBase* base);
  // The same, but it keeps no share in the environment, and gives one to the caller. So it may be
  // used only while such a share is held.
  static absl::StatusOr<const OrtLibrary*> sharing(const OrtApiBase* base, Owned<OrtEnv>& share);

  const char* version() const { return base_->GetVersionString(); }
  int release() const { return minor_version_; }  // 32 for 1.32.0.
  bool is_at_least(int minor_version) const { return minor_version_ >= minor_version; }
  const OrtApi& api() const { return *api_; }
  OrtEnv* environment() const { return environment_; }
  const OrtMemoryInfo* host_memory() const { return host_memory_; }

  // Takes `status` over.
  absl::Status check(OrtStatus* status) const {
    return status == nullptr ? absl::OkStatus() : refusal(status);
  }

  // Has one of the session's own threads call `job`, which must not throw. An error if it has none.
  absl::Status run_later(OrtSession* session, std::function<void()> job) const;

  // Calls a function whose last argument is the place for an object that it makes.
  template <typename Object, typename Make, typename... Arguments>
  absl::StatusOr<Owned<Object>> make(void (*release)(Object*), Make function,
                                     Arguments... arguments) const {
    Object* object = nullptr;
    if (OrtStatus* status = function(arguments..., &object)) return refusal(status);
    return Owned<Object>(object, {release});
  }

 private:
  explicit OrtLibrary(const OrtApiBase* base) : base_(base) {}
  static absl::StatusOr<OrtLibrary*> find_or_start(const OrtApiBase* base);
  absl::StatusOr<Owned<OrtEnv>> share_environment();
  absl::Status refusal(OrtStatus* status) const;

  const OrtApiBase* base_;
  int minor_version_ = 0;
  const OrtApi* api_ = nullptr;
  OrtEnv* environment_ = nullptr;
  OrtMemoryInfo* host_memory_ = nullptr;
};

// The real one, if `base` is that of the library of `memplan exec`.
const OrtApiBase* stock_base_of(const OrtApiBase* base);

}  // namespace memplan::session
