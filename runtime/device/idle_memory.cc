// One thread sweeps all caches, and runs only while one of them has something to give back.
//
// Time is cut into periods of 0.6 s. A cache keeps what it needed in the period that has just
// ended, and in the one before. So what a request has touched goes back between 1.2 and 1.8 s after
// its last use, and a server that sees such a request every second never takes a fault.

#include "runtime/device/idle_memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>
#include <utility>

#include "schema/base/fork_order.h"

namespace memplan::internal {
namespace {

constexpr std::chrono::milliseconds kPeriod(600);

class Sweeper {
 public:
  static Sweeper& instance() {
    static auto* const sweeper = new Sweeper();
    return *sweeper;
  }

  // These two are called under a cache's lock, so they take none.
  void add(const std::weak_ptr<Cache>& cache) { push(new Entry{cache}); }
  void start_thread() {
    if (has_thread_.load(std::memory_order_relaxed) || has_thread_.exchange(true)) return;
    try {
      std::thread([this] { run(); }).detach();
    } catch (const std::system_error&) {
      has_thread_ = false;  // The next peak tries again.
    }
  }

 private:
  struct Entry {
    std::weak_ptr<Cache> cache;
    Entry* next = nullptr;
  };

  // A fork in the middle of a sweep would leave the child a cache that is locked for ever.
  Sweeper() {
    pthread_atfork([] { instance().sweeping_.lock(); }, [] { instance().sweeping_.unlock(); },
                   [] {
                     instance().has_thread_ = false;
                     instance().sweeping_.unlock();
                   });
  }

  void push(Entry* entry) {
    entry->next = entries_;
    while (!entries_.compare_exchange_weak(entry->next, entry)) {
    }
  }

  void sweep() {
    const std::scoped_lock lock(sweeping_);
    for (Entry* next = entries_.exchange(nullptr); next != nullptr;) {
      std::unique_ptr<Entry> entry(std::exchange(next, next->next));
      const std::shared_ptr<Cache> cache = entry->cache.lock();
      if (cache != nullptr && cache->give_back_unused()) push(entry.release());
    }
  }

  void run() {
    sigset_t all;  // They are the application's.
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    do {
      while (entries_ != nullptr) {
        std::this_thread::sleep_for(kPeriod);
        sweep();
      }
      has_thread_ = false;
      // A cache that was added just now may have seen this thread as still running.
    } while (entries_ != nullptr && !has_thread_.exchange(true));
  }

  std::mutex sweeping_;
  std::atomic<Entry*> entries_ = nullptr;
  std::atomic<bool> has_thread_ = false;
};

[[gnu::constructor(kForkOrderOfSweeper)]] void add_fork_handlers_of_sweeper() {
  Sweeper::instance();
}

}  // namespace

void give_pages_back(std::byte* data, Bytes bytes) {
  const Bytes page = getpagesize();
  const auto skipped = static_cast<Bytes>(-reinterpret_cast<std::uintptr_t>(data) & (page - 1));
  const Bytes whole_pages = (bytes - skipped) & -page;
  if (whole_pages > 0) madvise(data + skipped, whole_pages, MADV_DONTNEED);
}

RecentUse::RecentUse(bool is_enabled) : peak_(is_enabled ? 0 : INT64_MAX) {}

void RecentUse::note_peak(Bytes bytes, const std::weak_ptr<Cache>& cache) {
  peak_ = std::max(peak_, bytes);
  touched_ = std::max(touched_, bytes);
  if (touched_ < kLeastBytesToGiveBack) return;
  if (!is_watched_) Sweeper::instance().add(cache);
  is_watched_ = true;
  Sweeper::instance().start_thread();
}

std::optional<Bytes> RecentUse::end_period(Bytes in_use) {
  const Bytes needed = std::max(peak_, earlier_peak_);
  earlier_peak_ = std::exchange(peak_, in_use);
  if (touched_ - needed < std::max(kLeastBytesToGiveBack, needed / 8)) return std::nullopt;
  touched_ = needed;
  return needed;
}

bool RecentUse::keeps_watching() {
  is_watched_ = touched_ >= kLeastBytesToGiveBack;
  return is_watched_;
}

}  // namespace memplan::internal
