#pragma once

#include <optional>

#include <memplan/arena_set.h>
#include <memplan/state.h>

#include "planner/read/model.h"
#include "runtime/adapters/session/program.h"

namespace memplan::execute {

// Runs a model out of one profile's whole arena, under a StepAuditor, and also as one ONNX Runtime
// session. Absent weights are made up.
class AuditedModel {
 public:
  struct Result {
    session::Values outputs;
    bool slots_were_exact = true;
  };

  static absl::StatusOr<std::unique_ptr<AuditedModel>> open(const Model& model,
                                                            DeviceResolvedMemSchema schema,
                                                            std::size_t profile);

  // `inputs` are by TensorId, and with a `state` include copies of what it holds. OutOfRange if the
  // model itself cannot run on them.
  absl::StatusOr<Result> run(const session::Values& inputs, const State* state = nullptr);

 private:
  AuditedModel(const Model& model, const session::OrtLibrary& ort, ArenaSet arenas);
  absl::Status prepare();
  absl::StatusOr<session::Values> run_whole(session::Values values) const;
  absl::StatusOr<Result> run_in_steps(const session::Values& inputs, const State* state) const;
  const DeviceResolvedMemSchema& schema() const;

  const Graph& graph_;
  const session::OrtLibrary& ort_;
  session::WeightReader weights_;
  onnx::ModelProto proto_;  // With its random draws seeded.
  ArenaSet arenas_;
  std::optional<session::Program> program_;
};

}  // namespace memplan::execute
