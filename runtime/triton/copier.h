#pragma once

#include <map>

#include <memplan/device_stream.h>

#include "runtime/triton/triton_api.h"

namespace memplan::triton {

// Some bytes of Triton's or of ours.
struct Buffer {
  std::byte* data = nullptr;
  Bytes bytes = 0;
  std::optional<int> gpu = std::nullopt;  // Nothing on the host.
};

inline std::optional<int> gpu_of(const Device& device) {
  return device.is_cuda() ? std::optional(device.ordinal()) : std::nullopt;
}
inline std::optional<int> gpu_of(MemoryType type, std::int64_t device) {
  return type == MemoryType::kGpu ? std::optional(static_cast<int>(device)) : std::nullopt;
}

// Triton may give memory on any device, whichever the instance has. It is for one thread.
class Copier {
 public:
  // It has ended when this returns.
  absl::Status copy(const Buffer& to, const Buffer& from);

 private:
  std::map<int, DeviceStream> streams_;
};

}  // namespace memplan::triton
