#include "runtime/ort/terminator.h"

#include <condition_variable>
#include <mutex>

namespace memplan::session {

Terminator::Terminator(const OrtLibrary& ort, OrtRunOptions* options, const WaitLimit& limit)
    : terminate_(
          [&ort, options] { ort.check(ort.api().RunOptionsSetTerminate(options)).IgnoreError(); }),
      on_stop_(limit.stop, terminate_) {
  if (limit.deadline == std::chrono::steady_clock::time_point::max()) return;
  timer_ = std::jthread([this, deadline = limit.deadline](const std::stop_token& has_ended) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any().wait_until(lock, has_ended, deadline, [] { return false; });
    if (!has_ended.stop_requested()) terminate_();
  });
}

}  // namespace memplan::session
