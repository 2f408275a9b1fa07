#include "tools/export/compile/stock_runs.h"

#include "planner/split/saved_subgraphs.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"
#include "tools/export/running/kernel_options.h"

namespace memplan::compiling {

absl::StatusOr<StockOptions> StockOptions::of(const CompileOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(SessionOptions serving,
                           running::session_options_of(options.kernels, options.threads));
  MEMPLAN_ASSIGN_OR_RETURN(session::Provider provider, session::provider_for(serving));
  return StockOptions{std::move(serving), std::move(provider),
                      static_cast<GraphOptimizationLevel>(options.optimization_level)};
}

absl::StatusOr<std::string> fuse_model(const std::string& model_path, const StockOptions& stock,
                                       const std::string& folder, const std::string& name,
                                       bool fuses_attention) {
  std::string path = folder + "/" + name;
  session::Provider saving = stock.provider;
  std::map<std::string, std::string>& entries = saving.config_entries;
  entries["session.optimized_model_external_initializers_file_name"] = name + ".data";
  if (!saving.device().is_cuda())
    entries["session.save_external_prepacked_constant_initializers"] = "1";
  if (!fuses_attention) entries["optimization.disable_specified_optimizers"] = "AttentionFusion";
  MEMPLAN_RETURN_IF_ERROR(
      with_context("ONNX Runtime cannot load it",
                   session::StockSession::open({model_path}, saving, stock.level, path).status()));
  MEMPLAN_ASSIGN_OR_RETURN(const std::string saved, read_file(path));
  onnx::ModelProto fused;
  if (fused.ParseFromString(saved) && split::repair_saved_subgraphs(*fused.mutable_graph()))
    MEMPLAN_RETURN_IF_ERROR(write_file_atomically(path, fused.SerializeAsString()));
  return path;
}

}  // namespace memplan::compiling
