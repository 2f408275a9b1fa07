#pragma once

#include <cstdint>
#include <mutex>
#include <shared_mutex>

#include <absl/status/status.h>

// What sessions share across the process, and what fork() does to it.
namespace memplan::session {

// All are taken before a fork, in this order, so that the child finds them free.
struct ProcessLocks {
  // Held while a thread of ours opens or closes a session, since exit() must not come meanwhile.
  std::mutex background;
  // Shared while a model is read or opened. Libraries then set things up on first use, and a child
  // would wait for ever for one that was half done.
  std::shared_mutex opening;
  std::mutex loading;  // Held while ONNX Runtime starts, or makes a session.
  std::mutex weights;  // Of the weight files' mappings and holds.
  std::mutex serving;  // Of what each served model has learnt. Nothing waits while it is held.
  std::mutex blocks;   // Of the table of what ONNX Runtime has allocated.
};
ProcessLocks& process_locks();

// Counts a call that is in progress, since it may hold locks inside ONNX Runtime.
class RunInProgress {
 public:
  RunInProgress();
  RunInProgress(const RunInProgress&) = delete;
  RunInProgress& operator=(const RunInProgress&) = delete;
  ~RunInProgress();
};

// No child inherits them. A CUDA context counts as one that is needed.
enum class OwnThreads : std::uint8_t { kNone, kOnlyHelping, kNeeded };

// Tells whether something that is made now can still be used, after any forks since.
class ForkWitness {
 public:
  explicit ForkWitness(OwnThreads threads);
  absl::Status check() const;
  bool has_all_it_had() const;

 private:
  OwnThreads threads_;
  int generation_;
};

}  // namespace memplan::session
