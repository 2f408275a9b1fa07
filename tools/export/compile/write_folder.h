#pragma once

#include <string>
#include <vector>

#include "planner/model/model.h"
#include "runtime/session/for_compiler.h"
#include "schema/compiled/manifest.h"

namespace memplan::compiling {

// A graph as ONNX Runtime has saved it, and its plan.
struct FusedGraph {
  Model model;
  DeviceResolvedMemSchema plan;
  bool is_split = false;
};

// Writes the graphs, their plans, and one file with the weights of all. Lists them in `manifest`.
absl::Status write_graphs(const std::vector<const FusedGraph*>& graphs, const std::string& folder,
                          Manifest& manifest);

// Notes in `manifest` what fusing has made of the graphs that suits only some processors.
absl::Status note_processor(const std::vector<const FusedGraph*>& graphs,
                            const session::Provider& provider, Manifest& manifest);

absl::Status write_manifest(const Manifest& manifest, const std::string& folder);

}  // namespace memplan::compiling
