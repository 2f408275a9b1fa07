#pragma once

#include <string>

#include <memplan/export.h>
#include <memplan/session.h>

#include "runtime/ort/stock_session.h"
#include "runtime/session/for_compiler.h"

// What compiling has stock ONNX Runtime do.
namespace memplan::compiling {

// The provider, with what else decides how stock ONNX Runtime optimizes a model.
struct StockOptions {
  static absl::StatusOr<StockOptions> of(const CompileOptions& options);

  SessionOptions serving;  // For a Session on the same provider.
  session::Provider provider;
  GraphOptimizationLevel level = ORT_ENABLE_ALL;

  absl::StatusOr<session::StockSession> open(const std::string& model_path) const {
    return session::StockSession::open({model_path}, provider, level);
  }
};

// Writes `name` into `folder`, optimized for the provider, and its weights and their prepacked
// forms beside it. Returns its path.
absl::StatusOr<std::string> fuse_model(const std::string& model_path, const StockOptions& stock,
                                       const std::string& folder, const std::string& name,
                                       bool fuses_attention);

}  // namespace memplan::compiling
