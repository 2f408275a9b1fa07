#pragma once

#include <functional>

#include "runtime/execute/loaded_model.h"
#include "runtime/execute/stage_values.h"

namespace memplan::session {

using Values = std::vector<SessionValue>;

// Follows the instructions of one profile for one request, as ONNX Runtime would run their nodes.
class BlockRunner {
 public:
  // Runs the stage of a kRun.
  using RunStage = std::function<absl::StatusOr<Values>(const Instruction&, Values inputs)>;

  BlockRunner(const Profile& profile, const LoadedStages& loaded, const StageValues& tensors,
              WaitLimit limit, RunStage run_stage);

  absl::StatusOr<Values> run(std::int64_t block, Values inputs);

 private:
  absl::Status set(const std::vector<ValueId>& ids, Values values);
  // Those of `given_up` are moved, so that a sequence grows without being copied.
  absl::StatusOr<Values> take(const std::vector<ValueId>& ids, absl::Span<const ValueId> given_up);
  absl::StatusOr<Values> follow(const Instruction& instruction);
  absl::StatusOr<Values> run_if(const Instruction& instruction, const Values& inputs);
  absl::StatusOr<Values> run_loop(const Instruction& instruction, Values inputs);
  absl::StatusOr<Values> run_scan(const Instruction& instruction, Values inputs);
  absl::Status stack(const Instruction& instruction, const Values& parts, std::int64_t axis,
                     Values& outputs) const;

  const Profile& profile_;
  const LoadedStages& loaded_;
  const StageValues& tensors_;
  const WaitLimit limit_;
  const RunStage run_stage_;
  std::vector<std::optional<SessionValue>> values_;  // By ValueId.
};

}  // namespace memplan::session
