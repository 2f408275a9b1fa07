#pragma once

#include "runtime/serving/cache/cached_model.h"

namespace memplan::serving {

// Tells which requests to a small model are too small to gain from a plan. Thread-safe.
class SmallRequests {
 public:
  // Below it, a Session itself takes as much as it saves.
  static constexpr Bytes kLeastBytesToPlan = Bytes{4} << 20;

  explicit SmallRequests(const CachedModel& model);

  // Nothing if no request near it has been measured.
  std::optional<bool> has(const Shapes& shapes) const;
  // A request needs at least that much.
  void note(const Shapes& shapes, Bytes bytes);

 private:
  const CachedModel& model_;
  std::vector<Note> answers_;  // Under ProcessLocks::serving.
};

}  // namespace memplan::serving
