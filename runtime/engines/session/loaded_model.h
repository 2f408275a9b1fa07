#pragma once

#include <memory>

#include "runtime/engines/session/program.h"
#include "runtime/engines/session/signature.h"

namespace memplan::session {

// One graph with its plan, ready to run.
struct LoadedModel {
  Resolver resolver;
  Signature signature;
  std::unique_ptr<Program> program;
};

struct LoadOptions {
  // Set for a graph whose external data ONNX Runtime has written, prepacked weights included.
  std::string compiled_folder;
  ConfirmationCache confirmations = {};
};

absl::StatusOr<LoadedModel> load_model(const ModelSource& source, const Resolver& resolver,
                                       const Provider& provider, const LoadOptions& options = {});

}  // namespace memplan::session
