#pragma once

#include <optional>
#include <string>
#include <vector>

#include <memplan/export.h>
#include <memplan/session.h>

#include "planner/advice/found_ranges.h"
#include "planner/pipeline.h"
#include "planner/shapes/symbolic_shapes.h"
#include "planner/verify/verify_plan.h"
#include "schema/compiled/manifest.h"
#include "tools/export/compile/served_request.h"
#include "tools/export/running/corners.h"
#include "tools/export/running/loop_watchdog.h"

namespace memplan::compiling {

// A request to measure or to compare at.
struct Sample {
  std::string label;
  std::vector<NamedValue> inputs = {};
  bool is_made_up = false;
  std::optional<DimPoint> point = std::nullopt;  // Unless it has the sizes of a real one.
  bool may_be_invalid = false;  // Kernels refuse some small sizes that ONNX allows.
  bool is_private = false;      // It is a client's, so nothing that is made of it may reach a file.
  bool is_compared = true;      // Otherwise it runs only for the bill.
  // It stands for a larger one, and takes that one's way if it is given this share of the arena.
  double share = 1;
};

// What may be done to a model beyond ONNX Runtime's own fusing. Each of these can move a last bit:
// fixing its shape arithmetic, and running it by rows, in pieces, or some tokens at a time.
enum class Rewriting : std::uint8_t {
  kAny,
  kOnlyRows,  // Which are proved independent, and run on the graph that stock ONNX Runtime makes.
  kAfterAmplifiers,  // Only a stage from which no rounding reaches one may be split.
  kNone,
};

// The model as it was given, and the sizes that it is compiled for.
struct SourceModel {
  // Proves its rows independent where that can be done. Their range then starts at 1 or below.
  static absl::StatusOr<SourceModel> read(const std::string& path, const CompileOptions& options,
                                          const ServedRequest* request);
  // Only a part of that, which does not look for rows.
  static absl::StatusOr<SourceModel> planned(const ShapeInference& inference, PlanOptions sizes);

  ShapeInference inference;
  PlanOptions sizes;  // With what a Session supports.
  DeviceResolvedMemSchema plan;
  std::vector<std::string> warnings;
  std::shared_ptr<running::LoopWatchdog> watchdog;
  Rewriting rewriting = Rewriting::kAny;
  std::string why_as_given = {};  // If that is limited.
  Rows rows = {};
  std::string why_rows_mix = {};  // Empty if they do not, or if the model has no batch.

  // If the ranges were found, they reach too far to run at their top. The model is then measured
  // at the sizes of one request, and split for sizes near those.
  DimValues focus = {};
  FoundRanges near_focus = {};

  Prompt prompt = {};
  std::string prompt_dim = {};
  std::vector<std::string> findings = {};
  const ServedRequest* request = nullptr;

  void limit_rewriting(Rewriting most, std::string reason);

  bool may_split_stages() const {
    return rewriting == Rewriting::kAny || rewriting == Rewriting::kAfterAmplifiers;
  }

  bool has_state() const { return !sizes.state.empty(); }
  // With a batch of one, no run of a State then has more tokens than a piece.
  bool is_billed_by_piece() const;
  bool has_rows() const { return !rows.inputs.empty(); }
  std::int64_t billed_rows() const;  // Of the largest request, or 1 if they mix.
  bool has_defaults_to_replace() const;
  // Between a DequantizeLinear and a QuantizeLinear, ONNX Runtime may compute in integers. Whether
  // such a model amplifies rounding shows only once it is fused.
  bool is_judged_once_fused() const;
  PlanOptions sizes_to_split_for() const;
  // That plan at the focus. Without one, it is unchanged.
  absl::StatusOr<DeviceResolvedMemSchema> at_focus(const DeviceResolvedMemSchema& ranged) const;

  // The corners of a profile, or its focus, with so many rows if the model has independent ones.
  absl::StatusOr<running::Corners> corners(std::size_t profile, std::int64_t with_rows) const;
  // Nothing if the model is not valid there.
  std::optional<DimPoint> point_at(const DimValues& values) const;
  // For a decoder, the point with each dim in turn at its smallest. Its kernels may refuse sizes
  // that are valid one by one, such as several tokens for each of several rows that have a past.
  std::vector<DimPoint> points_beside(const DimPoint& top) const;
  absl::StatusOr<Sample> made_up_sample(const DimPoint& point) const;
};

std::vector<NamedValue> named_inputs(const Graph& graph, const running::Values& values);

// Empty if the model does not amplify rounding.
std::string describe_amplifier(const Model& model, const DeviceResolvedMemSchema& plan);

// Those of the first profile, with their formulas checked.
absl::StatusOr<SymbolicShapes> checked_shapes(const ShapeInference& inference,
                                              const PlanOptions& sizes);

// The independent dims of the plan's first profile, at the point.
std::vector<DimSize> sizes_at(const DimPoint& point, const DeviceResolvedMemSchema& plan);

}  // namespace memplan::compiling
