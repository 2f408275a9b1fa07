#pragma once

#include <memory>

#include <memplan/arena_set.h>
#include <memplan/export.h>
#include <memplan/state.h>

#include "planner/model/model.h"
#include "tools/export/running/compare.h"
#include "tools/export/running/loop_watchdog.h"
#include "tools/export/running/step_comparer.h"

namespace memplan::running {

// Runs a model three times with the executor of Session. First ONNX Runtime allocates every tensor,
// which tells the sizes that the data decides. Then each tensor gets a private buffer, and that run
// is the reference. Last, it runs out of one profile's whole arena, under a StepComparer. Absent
// weights are made up.
class CheckedModel {
 public:
  struct Result {
    Values outputs;
    bool slots_were_exact = true;  // Whether every arena tensor had the planned type and shape.
    std::int64_t unbound_tensors = 0;
  };

  static absl::StatusOr<std::unique_ptr<CheckedModel>> open(const Model& model,
                                                            DeviceResolvedMemSchema schema,
                                                            std::size_t profile,
                                                            const RunKernels& kernels = {});

  // With a `state`, `inputs` include copies of what it holds. OutOfRange if the model itself cannot
  // run on them. Made-up ones need a `watchdog`.
  absl::StatusOr<Result> run(const Values& inputs, LoopWatchdog* watchdog,
                             const State* state = nullptr);

 private:
  struct Request;

  CheckedModel(const Model& model, session::Provider provider, ArenaSet arenas, Resolver resolver);
  absl::StatusOr<std::unique_ptr<session::Program>> compile(
      const DeviceResolvedMemSchema& plan, const std::vector<TensorGuarantee>& guarantees);
  absl::Status run_unplanned(Request& request, const WaitLimit& limit);
  absl::Status find_sizes(Request& request, const DeviceMemoryPool& pool) const;
  absl::Status prepare_programs(const Request& request);
  absl::StatusOr<Digests> run_privately(const Request& request) const;
  absl::StatusOr<Result> run_planned(Request& request);

  const Graph& graph_;
  const std::shared_ptr<const onnx::ModelProto> proto_;
  const session::Provider provider_;
  const ArenaSet arenas_;
  const Resolver resolver_;
  const DeviceResolvedMemSchema& plan_;
  const DeviceResolvedMemSchema unplanned_plan_;
  const DeviceResolvedMemSchema private_plan_;
  const session::ParsedModel model_;
  session::Constants constants_;
  // Each has run as often as the others, so that their random draws are the same.
  std::unique_ptr<session::Program> unplanned_;
  std::unique_ptr<session::Program> private_;
  std::unique_ptr<session::Program> planned_;
};

}  // namespace memplan::running
