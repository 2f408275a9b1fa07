#pragma once

#include <mutex>

#include <memplan/device_stream.h>

#include "schema/base/errors.h"

namespace memplan::session {

inline absl::StatusOr<std::unique_lock<std::timed_mutex>> lock_within(std::timed_mutex& mutex,
                                                                      const WaitLimit& limit) {
  if (!limit.is_set()) return std::unique_lock(mutex);
  while (!mutex.try_lock_for(std::chrono::milliseconds(1))) MEMPLAN_RETURN_IF_ERROR(limit.check());
  return std::unique_lock(mutex, std::adopt_lock);
}

}  // namespace memplan::session
