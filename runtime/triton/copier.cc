#include "runtime/triton/copier.h"

#include <vector>

#include "schema/base/errors.h"

namespace memplan::triton {

absl::Status Copier::copy(const Buffer& to, const Buffer& from) {
  if (from.bytes == 0) return absl::OkStatus();
  if (!to.gpu && !from.gpu) {
    std::memcpy(to.data, from.data, from.bytes);
    return absl::OkStatus();
  }
  if (to.gpu && from.gpu && to.gpu != from.gpu) {
    std::vector<std::byte> on_host(from.bytes);
    MEMPLAN_RETURN_IF_ERROR(copy({on_host.data(), from.bytes}, from));
    return copy(to, {on_host.data(), from.bytes});
  }
  const int gpu = to.gpu ? *to.gpu : *from.gpu;
  if (!streams_.contains(gpu)) {
    MEMPLAN_ASSIGN_OR_RETURN(const Device device, Device::cuda(gpu));
    MEMPLAN_ASSIGN_OR_RETURN(DeviceStream stream, DeviceStream::create(device));
    streams_.emplace(gpu, std::move(stream));
  }
  MEMPLAN_RETURN_IF_ERROR(streams_.at(gpu).copy(to.data, from.data, from.bytes));
  return streams_.at(gpu).synchronize();
}

}  // namespace memplan::triton
