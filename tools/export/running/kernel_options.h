#pragma once

#include <memplan/export.h>
#include <memplan/session.h>

#include "schema/base/errors.h"

namespace memplan::running {

inline absl::StatusOr<SessionOptions> session_options_of(const RunKernels& kernels, int threads) {
  MEMPLAN_ASSIGN_OR_RETURN(const Device device, Device::named(kernels.device));
  return SessionOptions{.threads = threads,
                        .device = device,
                        .custom_op_libraries = kernels.custom_op_libraries,
                        .cuda_options = kernels.cuda_options,
                        .config_entries = kernels.config_entries};
}

}  // namespace memplan::running
