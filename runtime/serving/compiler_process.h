#pragma once

#include <memplan/inference_session.h>

#include "runtime/serving/messages.h"

namespace memplan::serving {

// With the options that decide what ONNX Runtime makes of a model.
message::JobT job_for(message::Task task, const InferenceOptions& options);

std::string compiler_path(const InferenceOptions& options);

// Has the executable do the job, so that this process keeps no garbage of it. An error that the job
// met is in the answer. At the limit, the compiler is killed.
absl::StatusOr<message::AnswerT> ask_compiler(const message::JobT& job,
                                              const InferenceOptions& options,
                                              const WaitLimit& limit);
absl::Status status_of(const message::AnswerT& answer);

}  // namespace memplan::serving
