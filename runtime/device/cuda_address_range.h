#pragma once

#include "runtime/device/backend.h"

namespace memplan::internal {

// As Backend::reserve, with CUDA's virtual memory calls.
std::unique_ptr<AddressRange> reserve_cuda_addresses(int ordinal, Bytes bytes);

}  // namespace memplan::internal
