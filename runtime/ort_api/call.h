#pragma once

#include <optional>

#include <absl/types/span.h>

#include <memplan/device_stream.h>
#include <memplan/run_options.h>
#include <memplan/session_value.h>

#include "runtime/ort_api/library.h"

namespace memplan::ort_api {

// The arguments of one run, as Run() takes them.
struct Call {
  const OrtRunOptions* options = nullptr;
  absl::Span<const char* const> input_names;
  absl::Span<const OrtValue* const> inputs;
  absl::Span<const char* const> output_names;
  absl::Span<OrtValue*> outputs;  // Those that are null are made.
  // Where a binding wants each of those. Without one, they are made on the host.
  absl::Span<const OrtMemoryInfo* const> places = {};
};

// A call in the terms of a plan, and the way back. Whatever it refuses is for stock to judge.
class Translation {
 public:
  static absl::StatusOr<Translation> of(const session::OrtLibrary& ort, const Device& device,
                                        const Call& call);
  // Fills the call's outputs, or else leaves those that were null as they are. `stream` must have
  // followed the run.
  absl::Status deliver(absl::Span<const SessionValue> results, const DeviceStream& stream) const;

  std::vector<NamedValue> inputs;
  RunOptions options;

 private:
  Translation(const session::OrtLibrary& ort, const Call& call) : ort_(ort), call_(call) {}

  const session::OrtLibrary& ort_;
  const Call& call_;
  std::vector<bool> is_on_gpu_;  // For each output.
};

// A dense tensor of numbers on the host or on that device. `is_on_gpu` tells which.
absl::StatusOr<SessionValue> view_of(const session::OrtLibrary& ort, const Device& device,
                                     const OrtValue* value, bool& is_on_gpu);
// It keeps the tensor, which is not copied, until the real library releases it.
absl::StatusOr<Owned<OrtValue>> hand_over(const session::OrtLibrary& ort,
                                          const DeviceTensor& tensor, const OrtMemoryInfo* place);

}  // namespace memplan::ort_api
