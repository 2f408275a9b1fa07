#include <memplan/growing_arenas.h>

#include <thread>

#include "runtime/arena/lease_queue.h"
#include "tests/support/cuda/cuda_test.h"
#include "tests/support/status.h"

namespace memplan::test {
namespace {

using internal::Allocation;
using internal::LeaseQueue;
using Leases = fake::CudaTest;

constexpr Bytes kUnit = 256;
const WaitLimit kNoWait{std::chrono::steady_clock::time_point::min()};

std::shared_ptr<LeaseQueue> queue_of(int count, Bytes units) {
  const Allocation::Source source{.backend = Device::host().backend()};
  std::vector<std::unique_ptr<Allocation>> arenas(count);
  for (auto& arena : arenas) {
    arena =
        must(Allocation::create(source, units * kUnit, Allocation::OnShortage::kReleaseIdleMemory));
  }
  return std::make_shared<LeaseQueue>(source, std::move(arenas));
}

LeaseQueue::Leased lease_now(LeaseQueue& queue, Bytes units) {
  return must(queue.acquire({.bytes = units * kUnit, .limit = kNoWait}));
}

void wait_for_waits(const LeaseQueue& queue, std::int64_t waits) {
  while (queue.stats().waits < waits) std::this_thread::yield();
}

TEST_F(Leases, RequestTakesTheFirstGapThatHoldsIt) {
  const auto queue = queue_of(1, 10);
  const auto first = lease_now(*queue, 4);
  auto gap = lease_now(*queue, 2);
  const auto third = lease_now(*queue, 2);
  gap = {};
  EXPECT_TRUE(
      fails_with(queue->acquire({.bytes = 3 * kUnit, .limit = kNoWait}), "768 bytes ready"));
  EXPECT_EQ(lease_now(*queue, 2).block.data(), first.block.data() + 4 * kUnit);
}

TEST_F(Leases, SmallRequestWaitsBehindALargeOneThoughItWouldFit) {
  const auto queue = queue_of(1, 10);
  auto held = lease_now(*queue, 8);
  const std::byte* start = held.block.data();
  LeaseQueue::Leased large;
  LeaseQueue::Leased small;
  {
    const std::jthread first([&] { large = must(queue->acquire({.bytes = 5 * kUnit})); });
    wait_for_waits(*queue, 1);
    const std::jthread second([&] { small = must(queue->acquire({.bytes = 2 * kUnit})); });
    wait_for_waits(*queue, 2);
    EXPECT_EQ(queue->stats().leased, 1);
    held = {};
  }
  EXPECT_EQ(large.block.data(), start);
  EXPECT_EQ(small.block.data(), start + 5 * kUnit);
}

TEST_F(Leases, CancelledWaiterLetsTheNextOneThrough) {
  const auto queue = queue_of(1, 10);
  const auto held = lease_now(*queue, 8);
  std::jthread large([&](const std::stop_token& stop) {
    EXPECT_TRUE(
        absl::IsCancelled(queue->acquire({.bytes = 5 * kUnit, .limit = {.stop = stop}}).status()));
  });
  wait_for_waits(*queue, 1);
  const std::jthread small([&] { EXPECT_TRUE(queue->acquire({.bytes = 2 * kUnit}).ok()); });
  wait_for_waits(*queue, 2);
  large.request_stop();
}

TEST_F(Leases, WholeArenaIsSharedWithNoOther) {
  const auto queue = queue_of(2, 10);
  const auto part = lease_now(*queue, 1);
  const auto whole = must(queue->acquire({.bytes = kUnit, .is_whole = true, .limit = kNoWait}));
  EXPECT_EQ(whole.arena, 1);
  const auto rest = lease_now(*queue, 9);
  EXPECT_EQ(rest.arena, 0);
  EXPECT_FALSE(queue->acquire({.bytes = kUnit, .limit = kNoWait}).ok());
}

TEST_F(Leases, IdleArenaIsReplacedByALargerOneWithinTheBudget) {
  const MemoryBudget budget(8 * kUnit);
  const GrowingArenas arenas = must(GrowingArenas::create(1, must(Device::cuda()), budget));
  EXPECT_EQ(arenas.held_bytes(), 0);
  must(arenas.acquire(4 * kUnit));
  must(arenas.acquire(8 * kUnit));
  must(arenas.acquire(2 * kUnit));
  EXPECT_EQ(fake::calls("cudaMalloc"), 2);
  EXPECT_TRUE(fails_with(arenas.acquire(9 * kUnit), "limit 2048"));
  must(arenas.acquire(kUnit));
  arenas.trim();
  EXPECT_EQ(budget.held_bytes(), 0);
}

TEST_F(Leases, ArenaOfALeaseThatIsWrittenOffIsSetAsideUntilItComesBack) {
  const GrowingArenas arenas = must(GrowingArenas::create(1, Device::host()));
  std::optional<DeviceTensor> kept = must(arenas.acquire(4 * kUnit));
  EXPECT_FALSE(arenas.acquire(kUnit, nullptr, kNoWait).ok());
  arenas.write_off(*kept);
  const DeviceTensor next = must(arenas.acquire(kUnit, nullptr, kNoWait));
  EXPECT_EQ(arenas.held_bytes(), 5 * kUnit);
  kept.reset();
  arenas.trim();
  EXPECT_EQ(arenas.held_bytes(), kUnit);
}

}  // namespace
}  // namespace memplan::test
