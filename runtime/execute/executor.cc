// Every request comes through here. request_memory.cc gives it its turn and its bytes, and
// caller.cc meets the caller's stream and allocates the outputs. stage_run.cc runs one graph, while
// weight_pass.cc brings each weight in time. A plain model is one such stage, and for any other
// staged_run.cc and block_runner.cc follow the plan's instructions from stage to stage.

#include "runtime/execute/executor.h"

#include <algorithm>

#include "runtime/execute/staged_run.h"
#include "schema/base/errors.h"

namespace memplan::session {

Executor::Executor(ArenaSet arenas, bool replays_graphs)
    : arenas_(std::move(arenas)),
      graphs_(replays_graphs ? std::make_unique<GraphCache>() : nullptr) {}

absl::StatusOr<std::vector<SessionValue>> Executor::run(const LoadedModel& model,
                                                        const Request& request,
                                                        const RunOptions& options,
                                                        SessionStats& counts,
                                                        RequestContext context) {
  const DeviceStream& stream = model.provider().stream;
  RequestMemory memory(arenas_, history_, request.plan, model.stages != nullptr, stream.handle());
  MEMPLAN_RETURN_IF_ERROR(memory.wait_for_turn({options.deadline, options.stop}));
  const Caller caller(arenas_, stream, request, options, context);
  const RunResources resources{arenas_,           memory,        counts,
                               stages_on_stream_, graphs_.get(), context.scratch_peaks};
  return caller.in_turn([&] {
    return model.stages != nullptr ? run_stages(model, request, options, caller, resources)
                                   : run_stage(*model.program, request, options, caller, resources);
  });
}

void Executor::trim() {
  if (graphs_ != nullptr) *graphs_ = {};
  history_.largest_arena_bytes = 0;
  arenas_.trim();
}

}  // namespace memplan::session
