#pragma once

#include <set>

#include <memplan/arena_set.h>

#include "runtime/ort/loading_memory.h"
#include "runtime/ort/mapped_view.h"
#include "runtime/ort/output_buffers.h"
#include "runtime/ort/stock_session.h"
#include "runtime/weights/weight_file.h"
#include "runtime/weights/weight_set.h"

namespace memplan::session {

// Stock ONNX Runtime, with its own graph and kernels and so with its own results, in the least
// memory that needs no plan. Weights are mapped from the model's files, and a tensor goes back to a
// pool once it is dead. Thread-safe on the host.
class LeanSession {
 public:
  struct Options {
    GraphOptimizationLevel level = ORT_ENABLE_ALL;
    std::string optimized_path = {};  // As for a StockSession.
    // By location: the files that are to be kept as they are, with the checksums that they must
    // have.
    std::map<std::string, std::uint64_t> guarded = {};
    std::optional<MemoryBudget> budget = std::nullopt;  // For the weights in those.
  };
  // `model` was parsed without its weights. What kernels prepack goes to the thread's Spill.
  static absl::StatusOr<std::unique_ptr<LeanSession>> open(onnx::ModelProto model, ModelPaths paths,
                                                           const Provider& provider,
                                                           const Options& options);
  LeanSession(const LeanSession&) = delete;
  LeanSession& operator=(const LeanSession&) = delete;
  ~LeanSession();

  // As a StockSession's, but a buffer that does not fit is passed over. ResourceExhausted if the
  // pool's budget is.
  absl::StatusOr<std::vector<SessionValue>> run(absl::Span<const NamedValue> inputs,
                                                const std::vector<std::string>& output_names,
                                                absl::Span<const NamedTensor> output_buffers,
                                                const ArenaSet& pool, const WaitLimit& limit) const;
  const StockSession& stock() const { return *stock_; }
  WeightSet& weights() const { return *weights_; }  // A run under a budget is to pin them.

 private:
  LeanSession() = default;
  absl::Status open_stock(onnx::ModelProto model, const ModelPaths& paths, const Provider& provider,
                          const Options& options);
  absl::Status count_weights(const Provider& provider, const Options& options,
                             const LoadingMemory& memory);
  absl::Status keeping_mappings(std::size_t from_file, StockSession::Step make_session);

  std::vector<std::shared_ptr<WeightFile>> files_;
  std::optional<StockSession> stock_;
  std::shared_ptr<WeightSet> weights_;
  OutputBuffers output_buffers_;
  std::set<std::string> made_by_nodes_;  // The other outputs are inputs or weights.
};

}  // namespace memplan::session
