#include "runtime/device/fork.h"

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <set>

#include "schema/base/fork_order.h"

namespace memplan::internal {
namespace {

std::atomic<int> generation = 0;
std::mutex locks_mutex;

std::set<ForkSafeLock*>& locks() {
  static auto* const all = new std::set<ForkSafeLock*>();
  return *all;
}

void before_fork() {
  locks_mutex.lock();
  for (ForkSafeLock* lock : locks()) lock->lock_for_fork();
}

void after_fork(bool is_child) {
  for (ForkSafeLock* lock : locks()) lock->unlock_after_fork(is_child);
  if (is_child) ++generation;
  locks_mutex.unlock();
}

[[gnu::constructor(kForkOrderOfCaches)]] void add_fork_handlers_of_locks() {
  pthread_atfork(before_fork, [] { after_fork(false); }, [] { after_fork(true); });
}

}  // namespace

int fork_generation() { return generation.load(std::memory_order_relaxed); }

void ForkSafeLock::enlist() {
  const std::scoped_lock lock(locks_mutex);
  locks().insert(this);
}

void ForkSafeLock::delist() {
  const std::scoped_lock lock(locks_mutex);
  locks().erase(this);
}

}  // namespace memplan::internal
