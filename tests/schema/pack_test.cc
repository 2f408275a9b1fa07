#include <memplan/pack.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/support/status.h"

namespace memplan::test {
namespace {

bool live_together(const Buffer& a, const Buffer& b) {
  return std::max(a.lower, b.lower) < std::min(a.upper, b.upper) && a.size > 0 && b.size > 0;
}

void expect_valid(const std::vector<Buffer>& buffers, const Packing& packing) {
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Bytes offset = packing.offsets[i];
    ASSERT_TRUE(offset >= 0 && offset % buffers[i].alignment == 0 &&
                offset == buffers[i].offset.value_or(offset))
        << i;
    ASSERT_TRUE(!live_together(buffers[i], buffers[i]) ||
                offset + buffers[i].size <= packing.height)
        << i;
    for (std::size_t j = 0; j < i; ++j) {
      ASSERT_TRUE(!live_together(buffers[i], buffers[j]) ||
                  offset + buffers[i].size <= packing.offsets[j] ||
                  packing.offsets[j] + buffers[j].size <= offset)
          << i << " and " << j;
    }
  }
}

// Some order of dropping the buffers gives an optimal packing.
Bytes brute_force(const std::vector<Buffer>& buffers) {
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<Bytes> tops(buffers.size());
  Bytes best = INT64_MAX;
  do {
    for (std::size_t i = 0; i < order.size(); ++i) {
      const Buffer& buffer = buffers[order[i]];
      Bytes floor = 0;
      for (std::size_t j = 0; j < i; ++j)
        floor = live_together(buffer, buffers[order[j]]) ? std::max(floor, tops[j]) : floor;
      const Bytes offset = buffer.offset.value_or((floor + buffer.alignment - 1) /
                                                  buffer.alignment * buffer.alignment);
      tops[i] = offset < floor ? INT32_MAX : offset + buffer.size;
    }
    best = std::min(best, std::ranges::max(tops));
  } while (std::ranges::next_permutation(order).found);
  return best;
}

std::vector<Buffer> random_buffers(std::mt19937& random, int count, int span, int largest) {
  std::vector<Buffer> buffers(count);
  for (Buffer& buffer : buffers) {
    buffer.lower = static_cast<int>(random() % span);
    buffer.upper = buffer.lower + 1 + static_cast<int>(random() % (span / 2));
    buffer.size = 1 + static_cast<int>(random() % largest);
  }
  return buffers;
}

TEST(Pack, EqualsBruteForceWithAlignmentsAndFixedOffsets) {
  int above_live_peak = 0;
  for (int seed = 0; seed < 600; ++seed) {
    std::mt19937 random(seed);
    std::vector<Buffer> buffers = random_buffers(random, 4 + seed % 4, 7, 6);
    for (Buffer& buffer : buffers)
      buffer.alignment = seed % 3 == 0 ? 1 : 1 + static_cast<int>(random() % 4);
    if (seed % 5 == 0) buffers[0].offset = buffers[0].alignment * static_cast<int>(random() % 5);
    const Packing packing = must(pack(buffers));
    expect_valid(buffers, packing);
    ASSERT_EQ(std::pair(packing.height, packing.optimal), std::pair(brute_force(buffers), true))
        << seed;
    above_live_peak += packing.height > must(pack(buffers, {.effort = 0})).lower_bound ? 1 : 0;
    ASSERT_GT(must(pack(buffers, {.capacity = packing.height - 1})).lower_bound, packing.height - 1)
        << seed;
  }
  EXPECT_GT(above_live_peak, 50) << "the proofs are not trivial";
}

TEST(Pack, ThreadsDoNotChangeTheResult) {
  std::mt19937 random(1);
  std::vector<Buffer> buffers = random_buffers(random, 300, 100, 1000);
  for (Buffer& buffer : buffers) buffer.alignment = 1 << random() % 5;
  const Packing alone = must(pack(buffers, {.effort = 0.01}));
  expect_valid(buffers, alone);
  EXPECT_FALSE(alone.optimal);
  EXPECT_LT(alone.height, must(pack(buffers, {.effort = 0})).height);
  for (const int threads : {2, 7})
    EXPECT_EQ(must(pack(buffers, {.effort = 0.01, .threads = threads})).offsets, alone.offsets);
}

TEST(Pack, LargeAndCancelledRunsGiveValidPackings) {
  std::mt19937 random(2);
  const std::vector<Buffer> buffers = random_buffers(random, 5000, 20'000, 1 << 20);
  expect_valid(buffers, must(pack(buffers, {.effort = 0.01})));
  const std::atomic<bool> cancel = true;
  const std::vector<Buffer> few(buffers.begin(), buffers.begin() + 300);
  expect_valid(few, must(pack(few, {.time_limit_seconds = 1e6, .cancel = &cancel})));
}

TEST(Pack, BadBuffersAreNamed) {
  EXPECT_EQ(must(pack({})).height, 0);
  EXPECT_TRUE(fails_with(pack({{0, 1, 1}, {2, 1, 1}}), "buffer 1 ends before"));
  EXPECT_TRUE(fails_with(pack({{0, 2, 4, 1, 0}, {5, 6, 9, 1, 0}, {1, 3, 4, 1, 3}}),
                         "buffers 0 and 2 overlap"));
  EXPECT_TRUE(fails_with(pack({{0, 1, INT64_MAX}}), "overflow"));
}

}  // namespace
}  // namespace memplan::test
