#pragma once

#include "runtime/serving/cached_model.h"

namespace memplan::serving {

// Tells which requests to a small model are too small to gain from a plan. Thread-safe.
class SmallRequests {
 public:
  explicit SmallRequests(const CachedModel& model);
  absl::StatusOr<bool> has(const Shapes& shapes);

 private:
  std::optional<bool> decide_by_those_near(const Shapes& shapes) const;
  absl::StatusOr<Bytes> ask_for_arena(const Shapes& shapes) const;

  const CachedModel& model_;
  std::vector<Note> answers_;  // With each one's arena. Under ProcessLocks::serving.
  std::atomic<std::size_t> questions_ = 0;
};

}  // namespace memplan::serving
