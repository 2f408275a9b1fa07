#pragma once

#include <array>
#include <mutex>

#include "runtime/device/backend.h"

namespace memplan::internal {

// A GPU's pinned buffers, through which pageable memory is uploaded. CUDA would wait for the
// stream's earlier work before it took such memory itself. They are made on first use, and kept.
// Thread-safe.
class CudaStaging {
 public:
  explicit CudaStaging(Backend& backend) : backend_(backend) {}

  absl::Status upload(std::byte* to, const std::byte* from, Bytes bytes, Stream stream);

 private:
  struct Buffer {
    void* data = nullptr;
    std::shared_ptr<Fence> read;
  };

  absl::Status upload_piece(std::byte* to, const std::byte* from, Bytes bytes, Stream stream);

  Backend& backend_;
  std::mutex mutex_;
  std::array<Buffer, 8> buffers_;
  std::size_t next_ = 0;
};

}  // namespace memplan::internal
