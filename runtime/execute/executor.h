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

}  // namespace memplan::session
