// What a compiler asks of the runtime, beyond a Session.
#pragma once

#include "runtime/bind/stage_rounding.h"
#include "runtime/ort/processor_traits.h"
#include "runtime/session/open_session.h"
#include "runtime/session/provider_for.h"
#include "schema/compiled/manifest.h"
#include "schema/onnx/model_source.h"

namespace memplan::session {

// What one run of a graph without stages took from the pool.
struct ScratchUse {
  std::vector<Bytes> by_node;
  Bytes other_bytes = 0;  // Without the outputs, and without that scratch.
};

// It runs a request in an arena just as large as that needs, so the gaps are those that a server
// has.
using ScratchMeter =
    std::function<absl::StatusOr<ScratchUse>(absl::Span<const NamedValue>, const WaitLimit&)>;
// For a graph as ONNX Runtime has saved it.
absl::StatusOr<ScratchMeter> open_scratch_meter(const std::string& path,
                                                const DeviceResolvedMemSchema& plan,
                                                const Provider& provider);

// Gives each variant in `manifest` the confirmations that hold now. Returns, for each profile of
// the first, the tensors of a State that a run copies. A graph in stages has no such lists.
absl::StatusOr<std::vector<std::vector<TensorId>>> confirm_graphs(const std::string& folder,
                                                                  Manifest& manifest,
                                                                  const Provider& provider);

}  // namespace memplan::session
