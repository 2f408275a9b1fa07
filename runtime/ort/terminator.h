#pragma once

#include <functional>
#include <stop_token>
#include <thread>

#include <memplan/device_stream.h>

#include "runtime/ort/ort_library.h"

namespace memplan::session {

// Tells ONNX Runtime to stop, before its next kernel, once the limit is reached. That also ends a
// Loop, in which there are no markers.
class Terminator {
 public:
  Terminator(const OrtLibrary& ort, OrtRunOptions* options, const WaitLimit& limit);

 private:
  std::function<void()> terminate_;
  std::stop_callback<std::function<void()>> on_stop_;
  std::jthread timer_;
};

}  // namespace memplan::session
