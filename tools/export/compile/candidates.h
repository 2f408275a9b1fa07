#pragma once

#include "tools/export/compile/source_model.h"
#include "tools/export/compile/stock_runs.h"
#include "tools/export/compile/write_folder.h"

namespace memplan::compiling {

// A graph that computes the model, fused for the device and planned with its scratch.
struct Candidate {
  FusedGraph graph;
  // The arena of one row at the top of the other dims, or of the largest request if rows mix.
  Bytes row_bytes = 0;
  Bytes unplanned_bytes = 0;
  // Set if fusing has shown that the model must not be rewritten. Nothing has then been measured.
  std::string amplifier = {};

  // What choosing it adds to the process. ONNX Runtime takes a few KiB for each node.
  Bytes cost() const;
};

class CandidateMaker {
 public:
  // Their files are made in `folder`.
  CandidateMaker(const SourceModel& source_model, const StockOptions& stock, std::string folder,
                 Progress report)
      : source_model_(source_model),
        stock_(stock),
        folder_(std::move(folder)),
        report_(std::move(report)) {}

  const SourceModel& source_model() const { return source_model_; }
  const session::Provider& provider() const { return stock_.provider; }
  bool is_for_cuda() const { return stock_.provider.device().is_cuda(); }

  absl::StatusOr<Candidate> whole();
  // The same with the stages in pieces whose size the data decides, where their arena is over
  // `least_bytes`. Nothing if there are none. `warnings` gets those whose pieces were not
  // confirmed.
  absl::StatusOr<std::optional<Candidate>> with_stages_in_pieces(
      Bytes least_bytes, std::vector<std::string>& warnings);
  // For one row, if the rows are independent. Nothing if no split is found.
  absl::StatusOr<std::optional<Candidate>> in_pieces(std::optional<Bytes> budget);

 private:
  absl::StatusOr<Model> with_fixed_shapes(const Model& model, const PlanOptions& sizes) const;
  absl::StatusOr<Candidate> finish(const Model& model, PlanOptions sizes, bool fuses_attention);

  const SourceModel& source_model_;
  const StockOptions& stock_;
  const std::string folder_;
  const Progress report_;
  int files_ = 0;
};

}  // namespace memplan::compiling
