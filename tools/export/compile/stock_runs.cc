#include "tools/export/compile/stock_runs.h"

#include "planner/split/saved_subgraphs.h"
#include "runtime/session/provider_for.h"
#include "schema/base/errors.h"
#include "schema/base/files.h"

namespace memplan::compiling {

absl::StatusOr<StockOptions> StockOptions::of(const CompileOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const Device device, Device::named(options.kernels.device));
  SessionOptions serving{.threads = options.threads,
                         .device = device,
                         .custom_op_libraries = options.kernels.custom_op_libraries,
                         .cuda_options = options.kernels.cuda_options,
                         .config_entries = options.kernels.config_entries};
  MEMPLAN_ASSIGN_OR_RETURN(session::Provider provider, session::provider_for(device, serving));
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
