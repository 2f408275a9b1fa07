#pragma once

#include <string>

#include "runtime/ort/ort_library.h"

namespace memplan::ort_api {

using session::Owned;

// A program's own ONNX Runtime. It stays loaded until the process ends.
struct Library {
  // A copy, under which the core keeps this use of the library apart from any other. For this one
  // borrows the program's environment, which must end when the program is done with it.
  OrtApiBase base;
  const OrtApi& api;  // The real table.
  void* handle;       // Null if it is linked statically.
  std::string path;   // For the compiler. Empty if there is no such file.

  // ONNX Runtime's own error if that is the cause. Null if it is OK.
  OrtStatus* status_for(const absl::Status& status) const;
};

void warn(absl::string_view message);

}  // namespace memplan::ort_api
