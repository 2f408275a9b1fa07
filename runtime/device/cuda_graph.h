#pragma once

#include "runtime/device/backend.h"

namespace memplan::internal {

// As Backend::capture.
absl::StatusOr<std::shared_ptr<CapturedGraph>> capture_cuda_graph(
    int ordinal, Stream stream, absl::FunctionRef<absl::Status()> queue_work);

}  // namespace memplan::internal
