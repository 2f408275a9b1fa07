#pragma once

#include <absl/functional/function_ref.h>

#include <memplan/device_stream.h>

#include "runtime/serving/cache/messages.h"
#include "runtime/serving/settings.h"

namespace memplan::serving {

// With the options that decide what ONNX Runtime makes of a model.
message::JobT job_for(const Settings& settings);

// Has the executable do the job, so that this process keeps no garbage of it. An error that the job
// met is in the answer, and Aborted means that there is none. At the limit the compiler goes on by
// itself, unless someone was waiting for it and has cancelled that.
absl::StatusOr<message::AnswerT> ask_compiler(message::JobT job, const InferenceOptions& options,
                                              const WaitLimit& limit,
                                              absl::FunctionRef<void()> meanwhile);
absl::Status status_of(const message::AnswerT& answer);

}  // namespace memplan::serving
