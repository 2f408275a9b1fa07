// Runs the parts of a request side by side, each thread in a lane of its own.
//
// The helpers are the threads that ONNX Runtime would have shared each kernel with, so a session
// has no more threads for this. A kernel whose helpers are in lanes does all its work itself, and a
// helper that has no part left goes back to helping kernels. The caller never waits for a helper
// that has not started, since another request may have that thread.
//
// Helpers take only as many parts as fill all lanes. So of 5 parts in 2 lanes, the caller runs the
// last, with both threads in its kernels. It also runs what has found no memory beside the others.
#include "runtime/session/lanes.h"

#include <condition_variable>
#include <map>
#include <mutex>

#include "schema/base/errors.h"

namespace memplan::session {
namespace {

using RunPart = absl::FunctionRef<absl::Status(std::int64_t)>;

// A helper may start long after the request has ended. It then finds no part, and calls nothing.
class SharedParts {
 public:
  SharedParts(std::int64_t count, RunPart run_part) : count_(count), run_part_(run_part) {}

  void work() {
    std::unique_lock lock(mutex_);
    while (next_ < count_ && failures_.empty()) {
      const std::int64_t part = next_++;
      ++running_;
      lock.unlock();
      absl::Status status = without_exceptions([&] { return run_part_(part); });
      lock.lock();
      if (!status.ok()) failures_.emplace(part, std::move(status));
      if (--running_ == 0) is_idle_.notify_one();
    }
  }

  // After work(). It goes on alone, up to `all_parts`.
  absl::Status finish(std::int64_t all_parts) {
    std::unique_lock lock(mutex_);
    is_idle_.wait(lock, [&] { return running_ == 0; });
    lock.unlock();
    for (const auto& [part, status] : failures_)
      MEMPLAN_RETURN_IF_ERROR(absl::IsResourceExhausted(status) ? run_part_(part) : status);
    for (std::int64_t part = next_; part < all_parts; ++part)
      MEMPLAN_RETURN_IF_ERROR(run_part_(part));
    return absl::OkStatus();
  }

 private:
  const std::int64_t count_;
  const RunPart run_part_;
  std::mutex mutex_;
  std::condition_variable is_idle_;
  std::int64_t next_ = 0;
  int running_ = 0;
  std::map<std::int64_t, absl::Status> failures_;
};

}  // namespace

absl::Status run_in_lanes(const PlainSession& session, int lanes, std::int64_t parts,
                          RunPart run_part) {
  const auto shared = std::make_shared<SharedParts>(parts / lanes * lanes, run_part);
  for (int helper = 1; helper < lanes; ++helper) {
    // Without a helper the request only takes longer.
    without_exceptions([&] {
      return session.run_later([shared] { shared->work(); });
    }).IgnoreError();
  }
  shared->work();
  return shared->finish(parts);
}

}  // namespace memplan::session
