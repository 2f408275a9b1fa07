#pragma once

#include <atomic>
#include <optional>

#include <memplan/arena_set.h>

#include "runtime/execute/scratch_memory.h"

namespace memplan::session {

// What a session's requests have shown of their needs. Thread-safe.
struct MemoryHistory {
  std::atomic<Bytes> largest_arena_bytes = 0;  // That a stage has needed since trim().
  std::atomic<bool> has_moved_to_the_pool = false;
};

// Where the stages of one request run. They take turns in the same bytes.
class RequestMemory {
 public:
  // With `has_stages`, the plan does not tell what the largest of them will need.
  RequestMemory(const ArenaSet& arenas, MemoryHistory& history, const ResolvedPlan& plan,
                bool has_stages, Stream stream)
      : arenas_(arenas), history_(history), plan_(plan), has_stages_(has_stages), stream_(stream) {}

  absl::Status wait_for_turn(const WaitLimit& limit);

  // Before arena_for(). Returns whether the outputs are to stay in block().
  bool leave_outputs_in_place(Bytes output_bytes, bool has_state);
  absl::StatusOr<ByteRange> arena_for(Bytes needed);
  const DeviceTensor& block() const { return block_; }

  void end_stage();
  void end_stages() { block_ = {}; }

 private:
  Bytes make_way_for(Bytes needed);

  const ArenaSet& arenas_;
  MemoryHistory& history_;
  const ResolvedPlan& plan_;
  const bool has_stages_;
  Stream stream_;
  std::optional<Lease> lease_;
  DeviceTensor block_;
  bool holds_outputs_ = false;
};

}  // namespace memplan::session
