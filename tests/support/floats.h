#pragma once

#include <cstring>
#include <vector>

#include <memplan/device_tensor.h>

namespace memplan::test {

// For a tensor on the host.
inline std::vector<float> floats_of(const DeviceTensor& tensor) {
  std::vector<float> floats(tensor.bytes() / sizeof(float));
  std::memcpy(floats.data(), tensor.data(), tensor.bytes());
  return floats;
}

}  // namespace memplan::test
