#pragma once

#include <absl/status/statusor.h>
#include <onnxruntime_c_api.h>

// What both engines rely on in ONNX Runtime.
namespace memplan {

// An environment has one allocator for each device and memory type, and registering replaces it. A
// session, though, takes the latest one for a device, of whatever type. So under this type, which
// ONNX Runtime does not use, memplan's allocator is taken and the application's stays.
inline constexpr auto kOwnMemoryType = static_cast<OrtMemType>(1);

absl::Status take_status(const OrtApi& api, OrtStatus* status);  // It releases `status`.

// 23 for release 1.23.2, and 0 if it cannot be read.
int minor_version_of(const OrtApiBase& base);

// A later library's table only has more entries, which may be used where its version allows.
absl::StatusOr<const OrtApi*> api_of(const OrtApiBase& base);

}  // namespace memplan
