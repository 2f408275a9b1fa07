// The host's cost of taking and giving back device memory, on a real GPU.

#include <array>
#include <iostream>

#include <absl/strings/str_format.h>
#include <cuda_runtime_api.h>

#include <memplan/pools.h>

#include "tools/bench/timing.h"

namespace {

constexpr int kPairs = 400;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Sizes from 4 KiB to 16 MiB, four alive at a time.
template <typename Handle, typename Replace>
std::function<void()> workload(cudaStream_t stream, Replace replace) {
  return [=] {
    std::array<Handle, 4> live{};
    for (int i = 0; i < kPairs + 4; ++i)
      replace(live[i % 4], i < kPairs ? memplan::Bytes{4096} << i * 5 % 13 : 0);
    check(cudaStreamSynchronize(stream));
  };
}

}  // namespace

int main() try {
  const memplan::Device device = memplan::Device::cuda().value();
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device.ordinal()));
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  // CUDA's own pool at its best: it keeps what it has.
  cudaMemPool_t cuda_pool = nullptr;
  std::uint64_t keep_all = UINT64_MAX;
  check(cudaDeviceGetDefaultMemPool(&cuda_pool, device.ordinal()));
  check(cudaMemPoolSetAttribute(cuda_pool, cudaMemPoolAttrReleaseThreshold, &keep_all));
  memplan::GpuMemoryPool pool(1 << 30);

  const auto times = memplan::bench::race(
      10, {workload<void*>(stream,
                           [](void*& memory, memplan::Bytes bytes) {
                             check(cudaFree(memory));
                             if (bytes > 0) check(cudaMalloc(&memory, bytes));
                           }),
           workload<void*>(stream,
                           [=](void*& memory, memplan::Bytes bytes) {
                             if (memory != nullptr) check(cudaFreeAsync(memory, stream));
                             if (bytes > 0) check(cudaMallocAsync(&memory, bytes, stream));
                           }),
           workload<memplan::GpuMemoryChunk>(
               stream, [&](memplan::GpuMemoryChunk& chunk, memplan::Bytes bytes) {
                 chunk = {};
                 if (bytes > 0) chunk = pool.allocate(bytes, stream).value();
               })});
  std::cout << properties.name << ", one allocation and free:\n";
  const std::array names = {"cudaMalloc", "cudaMallocAsync", "GpuMemoryPool"};
  for (std::size_t i = 0; i < names.size(); ++i)
    std::cout << absl::StrFormat("  %-16s %9.0f ns  %7.2fx\n", names[i], times[i] / kPairs,
                                 times[i] / times[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
