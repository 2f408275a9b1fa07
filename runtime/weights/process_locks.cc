#include "runtime/weights/process_locks.h"

#include <pthread.h>

#include <atomic>

#include "schema/base/errors.h"

namespace memplan::session {
namespace {

std::atomic<int> runs_in_progress = 0;
// These change only in a new child, which has one thread.
int generation = 0;
int latest_generation_forked_in_a_run = 0;

void unlock_all() {
  process_locks().blocks.unlock();
  process_locks().serving.unlock();
  process_locks().weights.unlock();
  process_locks().loading.unlock();
}

ProcessLocks* start_locks() {
  const auto lock_all = [] {
    process_locks().loading.lock();
    process_locks().weights.lock();
    process_locks().serving.lock();
    process_locks().blocks.lock();
  };
  const auto start_child = [] {
    ++generation;
    if (runs_in_progress.exchange(0) > 0) latest_generation_forked_in_a_run = generation;
    unlock_all();
  };
  pthread_atfork(lock_all, unlock_all, start_child);
  return new ProcessLocks();
}

}  // namespace

ProcessLocks& process_locks() {
  static ProcessLocks* const locks = start_locks();
  return *locks;
}

RunInProgress::RunInProgress() { ++runs_in_progress; }
RunInProgress::~RunInProgress() { --runs_in_progress; }

ForkWitness::ForkWitness(OwnThreads threads) : threads_(threads), generation_(generation) {
  process_locks();
}

bool ForkWitness::has_all_it_had() const {
  return generation_ == generation || (threads_ == OwnThreads::kNone && check().ok());
}

absl::Status ForkWitness::check() const {
  if (generation_ == generation) return absl::OkStatus();
  if (threads_ == OwnThreads::kNeeded) {
    return refused(
        "the session was made before the process forked, and only one on the host with threads=1 "
        "survives that; make it in the child");
  }
  if (latest_generation_forked_in_a_run > generation_)
    return refused("the process forked during a run; make a new session in the child");
  return absl::OkStatus();
}

}  // namespace memplan::session
