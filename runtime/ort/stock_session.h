#pragma once

#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include <memplan/session_value.h>

#include "runtime/ort/provider.h"

namespace memplan::session {

// The model as its users would run it without memplan.
class StockSession {
 public:
  // With `optimized_path`, ONNX Runtime saves the model there as it has optimized it.
  static absl::StatusOr<StockSession> open(const std::string& model_path, const Provider& provider,
                                           GraphOptimizationLevel level,
                                           const std::string& optimized_path = "");
  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                const std::vector<std::string>& output_names,
                                                const WaitLimit& limit) const;
  // As it reports them. One that is no tensor has no type.
  absl::StatusOr<std::vector<onnx::ValueInfoProto>> outputs() const;

 private:
  StockSession(Provider provider, Owned<OrtSession> session)
      : provider_(std::move(provider)), session_(std::move(session)) {}

  Provider provider_;
  Owned<OrtSession> session_;
};

}  // namespace memplan::session
