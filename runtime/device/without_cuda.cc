#include <memplan/device.h>

absl::StatusOr<memplan::Device> memplan::Device::cuda(std::optional<int> /*ordinal*/) {
  return absl::UnavailableError(
      "this memplan was built without CUDA (MEMPLAN_CUDA=OFF); ask for Device::host() to use host "
      "memory");
}
