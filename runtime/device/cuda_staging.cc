#include "runtime/device/cuda_staging.h"

#include <cstring>

#include "runtime/device/cuda_calls.h"
#include "runtime/device/cudart.h"
#include "schema/base/errors.h"

namespace memplan::internal {
namespace {

constexpr Bytes kStagingBufferBytes = Bytes{2} << 20;

}  // namespace

absl::Status CudaStaging::upload_piece(std::byte* to, const std::byte* from, Bytes bytes,
                                       Stream stream) {
  const std::scoped_lock lock(mutex_);
  Buffer& buffer = buffers_[next_++ % buffers_.size()];
  if (buffer.data == nullptr) {
    MEMPLAN_RETURN_IF_ERROR(cuda_call(backend_.ordinal(), "cudaHostAlloc", cudart().cudaHostAlloc,
                                      &buffer.data, kStagingBufferBytes,
                                      unsigned{cudaHostAllocDefault}));
  }
  if (buffer.read != nullptr && !buffer.read->wait())
    return absl::UnavailableError("an earlier upload cannot be waited for");
  std::memcpy(buffer.data, from, bytes);
  MEMPLAN_RETURN_IF_ERROR(cuda_call(backend_.ordinal(), "cudaMemcpyAsync", cudart().cudaMemcpyAsync,
                                    to, buffer.data, bytes, cudaMemcpyHostToDevice, stream));
  buffer.read = backend_.mark(stream, std::nullopt).fence;
  return absl::OkStatus();
}

absl::Status CudaStaging::upload(std::byte* to, const std::byte* from, Bytes bytes, Stream stream) {
  for (Bytes done = 0; done < bytes; done += kStagingBufferBytes)
    MEMPLAN_RETURN_IF_ERROR(
        upload_piece(to + done, from + done, std::min(bytes - done, kStagingBufferBytes), stream));
  return absl::OkStatus();
}

}  // namespace memplan::internal
