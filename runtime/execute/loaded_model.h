#pragma once

#include <memory>

#include "runtime/bind/program.h"
#include "runtime/execute/signature.h"
#include "runtime/ort/output_buffers.h"
#include "schema/onnx/axis_attributes.h"

namespace memplan::session {

struct LoadedStages;

// One graph with its plan, ready to run. It has either a program or stages.
struct LoadedModel {
  Resolver resolver;
  Signature signature;
  std::unique_ptr<Program> program;
  std::unique_ptr<LoadedStages> stages = nullptr;
  OutputBuffers output_buffers = {};

  std::vector<const Program*> programs() const;  // Its own, or those of its stages.
  const Provider& provider() const;
  WeightSet& weights() const;
  std::int64_t unbound_tensors() const;  // In the profile that has most of them.
};

struct LoadedStages {
  std::vector<std::vector<LoadedModel>> by_profile;
  // The attributes of the nodes that these instructions stand for.
  absl::flat_hash_map<const Instruction*, ScanLayout> scans;
  absl::flat_hash_map<const Instruction*, Joining> joinings;
};

struct LoadOptions {
  CompiledWeights compiled = {};
  ConfirmationCache confirmations = {};
  bool ignores_stages = false;
  std::optional<MemoryBudget> budget = std::nullopt;
};

absl::StatusOr<LoadedModel> load_model(const ModelSource& source, const Resolver& resolver,
                                       const Provider& provider, const LoadOptions& options = {});

}  // namespace memplan::session
