#pragma once

#include <string>

#include <memplan/export.h>
#include <memplan/session.h>
#include <memplan/spill.h>

#include "planner/model/model.h"
#include "runtime/ort/lean_session.h"
#include "runtime/session/for_compiler.h"

// What compiling has stock ONNX Runtime do.
namespace memplan::compiling {

// The provider, with what else decides how stock ONNX Runtime optimizes a model.
struct StockOptions {
  static absl::StatusOr<StockOptions> of(const CompileOptions& options, std::string spill_folder);

  SessionOptions serving;  // For a Session on the same provider.
  session::Provider provider;
  GraphOptimizationLevel level = ORT_ENABLE_ALL;
  std::string spill_folder = {};  // For a Spill, whenever weights are loaded or a model is run.
};

// A model in stock ONNX Runtime, with its random nodes seeded. It keeps nothing between runs.
class Reference {
 public:
  static absl::StatusOr<Reference> open(const Model& model, const StockOptions& stock);
  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                const std::vector<std::string>& output_names,
                                                const WaitLimit& limit) const;

 private:
  explicit Reference(std::unique_ptr<session::LeanSession> session)
      : session_(std::move(session)) {}

  std::unique_ptr<session::LeanSession> session_;
};

// Writes `name` into `folder`, optimized for the provider, and its weights and their prepacked
// forms beside it. Returns its path.
absl::StatusOr<std::string> fuse_model(const Model& model, const StockOptions& stock,
                                       const std::string& folder, const std::string& name,
                                       bool fuses_attention);

}  // namespace memplan::compiling
