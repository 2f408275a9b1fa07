#pragma once

#include "runtime/execute/loaded_model.h"
#include "runtime/execute/stage_run.h"

namespace memplan::session {

// Runs checked requests in a set's memory. It is thread-safe on the host. On CUDA, whoever calls it
// must have the models' stream to itself.
class Executor {
 public:
  Executor(ArenaSet arenas, bool replays_graphs);

  // Adds what it did to `counts`.
  absl::StatusOr<std::vector<SessionValue>> run(const LoadedModel& model, const Request& request,
                                                const RunOptions& options, SessionStats& counts,
                                                RequestContext context = {});
  // Drops the graphs, whose runs must have ended, and gives idle memory back.
  void trim();

 private:
  const ArenaSet arenas_;
  MemoryHistory history_;
  std::unique_ptr<GraphCache> graphs_;
  std::int64_t stages_on_stream_ = 0;
};

// What one run of a graph without stages took from the pool.
struct ScratchUse {
  std::vector<Bytes> by_node;
  Bytes other_bytes = 0;  // Without the outputs, and without that scratch.
};

// It runs in an arena just as large as it needs, so the gaps are those that a server has.
absl::StatusOr<ScratchUse> measure_scratch_use(const LoadedModel& model,
                                               absl::Span<const NamedValue> inputs,
                                               const WaitLimit& limit);

}  // namespace memplan::session
