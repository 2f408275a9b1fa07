#include <memplan/device_stream.h>

#include <array>
#include <thread>

#include <memplan/arena_set.h>

#include "tests/support/cuda/cuda_test.h"
#include "tests/support/plans.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

using Four = std::array<std::uint8_t, 4>;

class DeviceStreams : public fake::CudaTest {
 protected:
  static Four read(const DeviceStream& stream, const void* from) {
    Four bytes{};
    must(stream.copy(bytes.data(), from, 4));
    return bytes;
  }
};

TEST_F(DeviceStreams, OneEngineCopiesAndFillsOnEitherDevice) {
  for (const Device& device : {Device::host(), cuda(1)}) {
    const DeviceStream stream = must(DeviceStream::create(device));
    const DeviceTensor block = must(DeviceTensor::allocate(device, 8));
    const DeviceTensor second = must(block.view(4, DatumType::kUint8, {4}));
    must(stream.copy(block.data(), Four{1, 2, 3, 4}.data(), 4));
    must(stream.copy(second.data(), block.data(), 4));
    must(stream.fill(second.data(), 9, 1));
    EXPECT_EQ(read(stream, second.data()), (Four{9, 2, 3, 4}));
    EXPECT_TRUE(fails_with(block.view(5, DatumType::kUint8, {4}), "not within"));
  }
}

TEST_F(DeviceStreams, PinnedBytesAreReadBeforeTheCopyReturns) {
  const DeviceStream stream = must(DeviceStream::create(cuda()));
  const DeviceTensor block = must(DeviceTensor::allocate(cuda(), 4));
  void* pinned = nullptr;
  cudaMallocHost(&pinned, 4);
  *static_cast<Four*>(pinned) = {1, 1, 1, 1};
  must(stream.copy(block.data(), pinned, 4));
  *static_cast<Four*>(pinned) = {2, 2, 2, 2};
  EXPECT_EQ(read(stream, block.data()), (Four{1, 1, 1, 1}));
  EXPECT_FALSE(must(cuda().owns(pinned)));
  EXPECT_TRUE(must(cuda().owns(block.data())));
  EXPECT_TRUE(fails_with(cuda(1).owns(block.data()), "but to cuda:0"));
  cudaFreeHost(pinned);
}

TEST_F(DeviceStreams, WaitEndsAtItsLimitAndTheWorkGoesOn) {
  const DeviceStream stream = must(DeviceStream::create(cuda()));
  const DeviceTensor block = must(DeviceTensor::allocate(cuda(), 4));
  must(stream.fill(block.data(), 7, 4));
  EXPECT_TRUE(absl::IsDeadlineExceeded(stream.synchronize({std::chrono::steady_clock::now()})));
  must(stream.synchronize());
  EXPECT_EQ(fake::peek(block.data()), 7);
}

TEST_F(DeviceStreams, CaptureRunsNothingAndRefusesWorkThatReadsTheHost) {
  const DeviceStream stream = must(DeviceStream::create(cuda()));
  const DeviceTensor block = must(DeviceTensor::allocate(cuda(), 4));
  must(stream.fill(block.data(), 0, 4));
  const DeviceGraph graph = must(stream.capture([&] { return stream.fill(block.data(), 5, 4); }));
  EXPECT_EQ(read(stream, block.data()), Four{});
  must(stream.launch(graph));
  EXPECT_EQ(read(stream, block.data()), (Four{5, 5, 5, 5}));
  EXPECT_TRUE(fails_with(stream.capture([&] { return stream.copy(block.data(), "abc", 4); }),
                         "involves the host"));
  EXPECT_TRUE(fails_with(stream.capture([] { return absl::AbortedError("its own"); }), "its own"));
}

TEST_F(DeviceStreams, StopEndsTheWaitForALease) {
  const DeviceResolvedMemSchema schema = resolvable_chain_plan(3, 64);
  const ArenaSet set = must(ArenaSet::create({schema}, {.device = Device::host()}));
  const ResolvedPlan plan = must(must(set.resolver(schema)).resolve({{"n", 64}}));
  const Lease held = must(set.acquire_for(plan));
  std::jthread waiter([&](const std::stop_token& stop) {
    EXPECT_TRUE(absl::IsCancelled(set.acquire_for(plan, nullptr, {.stop = stop}).status()));
  });
  while (set.stats().waits == 0) std::this_thread::yield();
}

}  // namespace
}  // namespace memplan::test
