#pragma once

#include <chrono>
#include <functional>
#include <stop_token>

#include <memplan/device_stream.h>

#include "runtime/ort/ort_library.h"

namespace memplan::session {

// Tells ONNX Runtime to stop, before its next kernel, once the limit is reached. That also ends a
// Loop, in which there are no markers.
class Terminator {
 public:
  Terminator(const OrtLibrary& ort, OrtRunOptions* options, const WaitLimit& limit);
  Terminator(const Terminator&) = delete;
  Terminator& operator=(const Terminator&) = delete;
  ~Terminator();

 private:
  const std::function<void()> terminate_;
  const std::stop_callback<std::function<void()>> on_stop_;
  const std::chrono::steady_clock::time_point deadline_;
};

}  // namespace memplan::session
