#pragma once

#include <unistd.h>

#include <memory>

#include "runtime/weights/process_locks.h"

namespace memplan::session {

// A child of fork() gets a new one. It never frees its parent's, whose locks may be held and whose
// threads it lacks.
template <typename Value>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (process_ == getpid()) delete value_;
  }

  Value& get() {
    const pid_t process = getpid();
    const std::scoped_lock lock(process_locks().serving);
    if (process_ != process) {
      value_ = new Value();
      process_ = process;
    }
    return *value_;
  }

 private:
  pid_t process_ = 0;
  Value* value_ = nullptr;
};

}  // namespace memplan::session
