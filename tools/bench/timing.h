#pragma once

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace memplan::bench {

// Keeps the compiler from dropping the work that made `pointer`.
inline void keep(const void* pointer) { asm volatile("" : : "g"(pointer) : "memory"); }

// The fastest time of each body, in nanoseconds. They take turns, so that the machine's moods
// fall on all alike and the ratios hold.
inline std::vector<double> race(int rounds, const std::vector<std::function<void()>>& bodies) {
  std::vector<double> best(bodies.size(), 1e300);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < bodies.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      bodies[i]();
      best[i] = std::min(best[i], std::chrono::duration<double, std::nano>(
                                      std::chrono::steady_clock::now() - start)
                                      .count());
    }
  }
  return best;
}

inline void tune_malloc() {
  // glibc at its best: no system call once warm. And as in a server, the process has had a second
  // thread.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT32_MAX);
  std::jthread([] {}).join();
}

}  // namespace memplan::bench
