#include "tests/support/cuda/cuda_test.h"

#include "runtime/device/allocation.h"

namespace memplan::fake {

void CudaTest::TearDown() {
  fail_call(0, cudaSuccess);
  finish_all_work();
  internal::Allocation::retire(nullptr, {});  // Frees what graphs held.
  EXPECT_EQ(take_violations(), std::vector<std::string>());
  EXPECT_EQ(live_bytes(), 0);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  cudaThreadExchangeStreamCaptureMode(&mode);
  EXPECT_EQ(mode, cudaStreamCaptureModeGlobal);
}

}  // namespace memplan::fake
