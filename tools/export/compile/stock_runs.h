#pragma once

#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include <memplan/export.h>
#include <memplan/session.h>

#include "runtime/ort/provider.h"

// What compiling has stock ONNX Runtime do.
namespace memplan::compiling {

// The provider, with what else decides how stock ONNX Runtime optimizes a model.
struct StockOptions {
  static absl::StatusOr<StockOptions> of(const CompileOptions& options);

  SessionOptions serving;  // For a Session on the same provider.
  session::Provider provider;
  GraphOptimizationLevel level = ORT_ENABLE_ALL;
};

// Writes `name` into `folder`, optimized for the provider, and its weights and their prepacked
// forms beside it. Returns its path.
absl::StatusOr<std::string> fuse_model(const std::string& model_path, const StockOptions& stock,
                                       const std::string& folder, const std::string& name,
                                       bool fuses_attention);

// The model as its users would run it without memplan.
class StockSession {
 public:
  static absl::StatusOr<StockSession> open(const std::string& model_path,
                                           const StockOptions& stock);
  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                const std::vector<std::string>& output_names,
                                                const WaitLimit& limit) const;
  // As it reports them. One that is no tensor has no type.
  absl::StatusOr<std::vector<onnx::ValueInfoProto>> outputs() const;

 private:
  StockSession(session::Provider provider, session::Owned<OrtSession> session)
      : provider_(std::move(provider)), session_(std::move(session)) {}

  session::Provider provider_;
  session::Owned<OrtSession> session_;
};

}  // namespace memplan::compiling
