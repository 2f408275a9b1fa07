#include "tools/export/compile/stock_runs.h"

#include "planner/split/saved_subgraphs.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "tools/export/running/kernel_options.h"

namespace memplan::compiling {

namespace {

absl::StatusOr<std::unique_ptr<session::LeanSession>> open_lean(
    const Model& model, const session::Provider& provider,
    const session::LeanSession::Options& options) {
  MEMPLAN_ASSIGN_OR_RETURN(session::ModelPaths paths,
                           session::paths_of(*model.proto, model.source));
  return session::LeanSession::open(*model.proto, std::move(paths), provider, options);
}

}  // namespace

absl::StatusOr<StockOptions> StockOptions::of(const CompileOptions& options,
                                              std::string spill_folder) {
  MEMPLAN_ASSIGN_OR_RETURN(SessionOptions serving,
                           running::session_options_of(options.kernels, options.threads));
  MEMPLAN_ASSIGN_OR_RETURN(session::Provider provider, session::provider_for(serving));
  return StockOptions{std::move(serving), std::move(provider),
                      static_cast<GraphOptimizationLevel>(options.optimization_level),
                      std::move(spill_folder)};
}

absl::StatusOr<Reference> Reference::open(const Model& model, const StockOptions& stock) {
  const Spill spill(stock.spill_folder);
  session::Provider seeded = stock.provider;
  seeded.config_entries[session::kFixesNoise] = "1";
  MEMPLAN_ASSIGN_OR_RETURN(auto session, open_lean(model, seeded, {stock.level}));
  return Reference(std::move(session));
}

absl::StatusOr<std::vector<SessionValue>> Reference::run(
    absl::Span<const NamedValue> inputs, const std::vector<std::string>& output_names,
    const WaitLimit& limit) const {
  MEMPLAN_ASSIGN_OR_RETURN(const ArenaSet pool,
                           ArenaSet::create({}, {.device = session_->stock().provider().device()}));
  return session_->run(inputs, output_names, {}, pool, limit);
}

absl::StatusOr<std::string> fuse_model(const Model& model, const StockOptions& stock,
                                       const std::string& folder, const std::string& name,
                                       bool fuses_attention) {
  const Spill spill(stock.spill_folder);
  std::string path = folder + "/" + name;
  session::Provider saving = stock.provider;
  std::map<std::string, std::string>& entries = saving.config_entries;
  entries["session.optimized_model_external_initializers_file_name"] = name + ".data";
  if (!saving.device().is_cuda())
    entries["session.save_external_prepacked_constant_initializers"] = "1";
  if (!fuses_attention) entries["optimization.disable_specified_optimizers"] = "AttentionFusion";
  MEMPLAN_RETURN_IF_ERROR(with_context("ONNX Runtime cannot load it",
                                       open_lean(model, saving, {stock.level, path}).status()));
  MEMPLAN_ASSIGN_OR_RETURN(const std::string saved, read_file(path));
  onnx::ModelProto fused;
  if (fused.ParseFromString(saved) && split::repair_saved_subgraphs(*fused.mutable_graph()))
    MEMPLAN_RETURN_IF_ERROR(write_file_atomically(path, fused.SerializeAsString()));
  return path;
}

}  // namespace memplan::compiling
