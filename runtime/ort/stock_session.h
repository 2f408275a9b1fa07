#pragma once

#include <functional>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include <memplan/session_value.h>
#include <memplan/state.h>

#include "runtime/ort/ort_values.h"
#include "runtime/ort/provider.h"
#include "schema/onnx/model_source.h"

namespace memplan::session {

// The model as its users would run it without memplan.
class StockSession {
 public:
  using Step = absl::FunctionRef<absl::Status()>;
  struct Options {
    GraphOptimizationLevel level = ORT_ENABLE_ALL;
    std::string optimized_path = {};  // ONNX Runtime saves the model there as it has optimized it.
    // If set, it has no arena, and takes its memory as a PlainSession does. This is then given the
    // making of the session to do, under ProcessLocks::loading.
    std::function<absl::Status(Step)> with_own_allocator = nullptr;
  };
  static absl::StatusOr<StockSession> open(const ModelSource& model, const Provider& provider,
                                           const Options& options);

  // The values are on the host. Without names, it gives all outputs. Those that have one of the
  // `buffers` are written there, or the run fails.
  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                std::vector<std::string> output_names,
                                                const WaitLimit& limit,
                                                CopyTensor copy = copy_on_host,
                                                absl::Span<const NamedTensor> buffers = {}) const;

  const Provider& provider() const { return provider_; }
  // As it reports them. One that is no tensor has no type.
  absl::StatusOr<std::vector<onnx::ValueInfoProto>> outputs() const;

 private:
  StockSession(Provider provider, Owned<OrtSession> session)
      : provider_(std::move(provider)), session_(std::move(session)) {}

  Provider provider_;
  Owned<OrtSession> session_;
};

}  // namespace memplan::session
