#pragma once

#include <string>
#include <vector>

#include <cuda_runtime_api.h>

namespace memplan::fake {

// Queues a kernel that does no arithmetic. It hashes its name with the first four bytes of each
// input, and writes that, as a float from 1 to 2, to the first four of each output. So the first
// element of a result depends on all that flowed into it. Null and host pointers are passed over.
void queue_kernel(cudaStream_t stream, const std::string& name, std::vector<const void*> inputs,
                  std::vector<const void*> outputs);

}  // namespace memplan::fake
