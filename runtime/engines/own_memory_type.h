#pragma once

#include <onnxruntime_c_api.h>

namespace memplan::internal {

// An environment has one allocator for each device and memory type, and registering replaces it. A
// session, though, takes the latest one for a device, of whatever type. So under this type, which
// ONNX Runtime does not use, memplan's allocator is taken and the application's stays.
inline constexpr auto kOwnMemoryType = static_cast<OrtMemType>(1);

}  // namespace memplan::internal
