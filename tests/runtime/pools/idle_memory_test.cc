#include <memplan/growing_arenas.h>
#include <memplan/pools.h>

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/support/status.h"

namespace memplan::test {
namespace {

constexpr Bytes kSmall = Bytes{1} << 20;
constexpr Bytes kLarge = Bytes{32} << 20;

// Nothing is resident at an address that is no longer mapped.
bool is_resident(void* address) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  char* start = static_cast<char*>(address) - reinterpret_cast<std::uintptr_t>(address) % page;
  unsigned char state = 0;
  return mincore(start, 1, &state) == 0 && (state & 1) != 0;
}

// Touches a large block and drops it. Then small ones come and go, beside one that is held
// throughout, until the far end of the large one is back with the host.
template <typename Take>
void expect_only_idle_pages_to_go(const Take& take) {
  char* far_end = nullptr;
  {
    const auto large = take(kLarge);
    far_end = static_cast<char*>(std::memset(large.data(), 1, kLarge)) + kLarge - 2 * kSmall;
    ASSERT_TRUE(is_resident(far_end));
  }
  const auto held = take(kSmall);
  const char* contents = static_cast<char*>(std::memset(held.data(), 7, kSmall));
  const auto gives_up = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (is_resident(far_end) && std::chrono::steady_clock::now() < gives_up) {
    const auto brief = take(kSmall);
    const char* written = static_cast<char*>(std::memset(brief.data(), 3, kSmall));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    ASSERT_EQ(std::count(written, written + kSmall, 3), kSmall);
  }
  EXPECT_FALSE(is_resident(far_end));
  EXPECT_EQ(std::count(contents, contents + kSmall, 7), kSmall);
}

TEST(IdleMemory, ArenaGivesBackWhatNoLeaseHasNeededLately) {
  const GrowingArenas arenas = must(GrowingArenas::create(1, Device::host()));
  expect_only_idle_pages_to_go([&](Bytes bytes) { return must(arenas.acquire(bytes)); });
}

TEST(IdleMemory, PoolGivesBackWhatNoChunkHasNeededLately) {
  GpuMemoryPool pool(2 * kLarge, {.device = Device::host()});
  expect_only_idle_pages_to_go([&](Bytes bytes) { return must(pool.allocate(bytes)); });
}

}  // namespace
}  // namespace memplan::test
