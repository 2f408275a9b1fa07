#pragma once

#include <gtest/gtest.h>

#include <memplan/device.h>

#include "tests/support/cuda/fake_cudart.h"

namespace memplan::fake {

inline constexpr Bytes kMiB = 1 << 20;

// Fails a test that leaks device memory, breaks a rule of CUDA's or leaves an error pending.
class CudaTest : public testing::Test {
 protected:
  void SetUp() override { reset(); }
  void TearDown() override;
  static Device cuda(int ordinal = 0) { return Device::cuda(ordinal).value(); }
};

}  // namespace memplan::fake
