#include "runtime/ort/terminator.h"

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "runtime/weights/per_process.h"

namespace memplan::session {
namespace {

using Clock = std::chrono::steady_clock;

// One thread for all the deadlines of a process. It ends when there are none.
class Timer {
 public:
  using Alarm = std::pair<Clock::time_point, const std::function<void()>*>;

  static Timer& of_process() {
    static auto* const timers = new PerProcess<Timer>();
    return timers->get();
  }

  void set(const Alarm& alarm) {
    const std::scoped_lock lock(mutex_);
    if (!has_thread_) std::thread(&Timer::keep_time, this).detach();
    has_thread_ = true;
    alarms_.insert(alarm);
    if (alarm.first < wakes_at_) changed_.notify_one();
  }

  void clear(const Alarm& alarm) {
    const std::scoped_lock lock(mutex_);
    alarms_.erase(alarm);
  }

 private:
  void keep_time() {
    constexpr std::chrono::seconds kLongestSleep(1);
    std::unique_lock lock(mutex_);
    do {
      wakes_at_ = Clock::now() + kLongestSleep;
      if (!alarms_.empty()) wakes_at_ = std::min(wakes_at_, alarms_.begin()->first);
      changed_.wait_until(lock, wakes_at_);
      while (!alarms_.empty() && alarms_.begin()->first <= Clock::now())
        (*alarms_.extract(alarms_.begin()).value().second)();
    } while (!alarms_.empty());
    has_thread_ = false;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<Alarm> alarms_;
  Clock::time_point wakes_at_;
  bool has_thread_ = false;
};

}  // namespace

Terminator::Terminator(const OrtLibrary& ort, OrtRunOptions* options, const WaitLimit& limit)
    : terminate_(
          [&ort, options] { ort.check(ort.api().RunOptionsSetTerminate(options)).IgnoreError(); }),
      on_stop_(limit.stop, terminate_),
      deadline_(limit.deadline) {
  if (deadline_ != Clock::time_point::max()) Timer::of_process().set({deadline_, &terminate_});
}

Terminator::~Terminator() {
  if (deadline_ != Clock::time_point::max()) Timer::of_process().clear({deadline_, &terminate_});
}

}  // namespace memplan::session
