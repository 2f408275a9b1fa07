#include "runtime/weights/process_locks.h"

#include <pthread.h>

#include <atomic>
#include <memory>

#include "schema/base/errors.h"
#include "schema/base/fork_order.h"

namespace memplan::session {
namespace {

std::atomic<int> runs_in_progress = 0;
// These change only in a new child, which has one thread.
int generation = 0;
int latest_generation_forked_in_a_run = 0;

void unlock_mutexes() {
  process_locks().blocks.unlock();
  process_locks().serving.unlock();
  process_locks().weights.unlock();
  process_locks().loading.unlock();
  process_locks().background.unlock();
}

ProcessLocks* start_locks() {
  const auto lock_all = [] {
    process_locks().background.lock();
    process_locks().opening.lock();
    process_locks().loading.lock();
    process_locks().weights.lock();
    process_locks().serving.lock();
    process_locks().blocks.lock();
  };
  const auto start_child = [] {
    ++generation;
    if (runs_in_progress.exchange(0) > 0) latest_generation_forked_in_a_run = generation;
    unlock_mutexes();
    std::construct_at(&process_locks().opening);  // It knows its owner by an id that has changed.
  };
  const auto resume_parent = [] {
    unlock_mutexes();
    process_locks().opening.unlock();
  };
  pthread_atfork(lock_all, resume_parent, start_child);
  return new ProcessLocks();
}

[[gnu::constructor(kForkOrderOfSessions)]] void start_locks_on_loading() { process_locks(); }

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
