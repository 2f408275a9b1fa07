#include "tools/export/compile/candidates.h"

#include <algorithm>
#include <set>

#include "planner/find_split.h"
#include "planner/options.h"
#include "planner/split/fixed_shapes.h"
#include "planner/split/unfuse.h"
#include "planner/split_stages.h"
#include "schema/base/errors.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/stages.h"
#include "tools/export/compile/scratch.h"
#include "tools/export/compile/trial_runs.h"

namespace memplan::compiling {
namespace {

constexpr Bytes kBytesOfANode = 3 << 10;
constexpr double kMostExtraWork = 0.1;

absl::StatusOr<Model> changed(onnx::ModelProto proto, const Model& model) {
  return model_of(std::make_shared<onnx::ModelProto>(std::move(proto)), model.source);
}

// A Session lets an empty input past the ranges if only subgraphs read it. A rewriting holds only
// within the ranges, so it must not take away the last reader that keeps an input there.
bool keeps_inputs_in_range(const Graph& original, const Graph& rewritten) {
  const auto names_of = [](const Graph& graph) {
    const std::vector<bool> is_branch_input = find_branch_inputs(graph.tensors, graph.nodes);
    std::set<std::string> names;
    for (const GraphInput& input : graph.inputs) {
      if (is_branch_input[input.tensor]) names.insert(graph.tensors[input.tensor].name);
    }
    return names;
  };
  return std::ranges::includes(names_of(original), names_of(rewritten));
}

}  // namespace

Bytes Candidate::cost() const {
  return row_bytes + unplanned_bytes + std::ssize(graph.plan.nodes) * kBytesOfANode;
}

// A default that a request may replace must not be baked in.
absl::StatusOr<Model> CandidateMaker::with_fixed_shapes(const Model& model,
                                                        const PlanOptions& sizes) const {
  if (sizes.profile_ranges.size() > 1 || source_model_.has_defaults_to_replace() ||
      source_model_.rewriting != Rewriting::kAny)
    return model;
  MEMPLAN_ASSIGN_OR_RETURN(const ShapeInference inference, inference_for(model, sizes));
  MEMPLAN_ASSIGN_OR_RETURN(const SymbolicShapes symbolic, checked_shapes(inference, sizes));
  onnx::ModelProto proto = *model.proto;
  if (!split::fix_shape_arithmetic(inference.model(), symbolic.shapes, proto)) return model;
  MEMPLAN_ASSIGN_OR_RETURN(Model fixed, changed(std::move(proto), model));
  if (!keeps_inputs_in_range(model.graph, fixed.graph)) return model;
  return fixed;
}

absl::StatusOr<Candidate> CandidateMaker::finish(const Model& model, PlanOptions sizes,
                                                 bool fuses_attention) {
  report_("fusing for the device");
  const std::string name = absl::StrCat(++files_, ".onnx");
  MEMPLAN_ASSIGN_OR_RETURN(const std::string path,
                           fuse_model(model, stock_, folder_, name, fuses_attention));

  Candidate made;
  const auto plan = [&]() -> absl::Status {
    report_("planning");
    MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(sizes));
    MEMPLAN_ASSIGN_OR_RETURN(const ShapeInference inference,
                             prepare_inference(made.graph.model, profiles, sizes));
    MEMPLAN_ASSIGN_OR_RETURN(PlanResult planned,
                             run_pipeline(inference, profiles, sizes, Purpose::kCompiled));
    made.graph.plan = std::move(planned.schema);
    return absl::OkStatus();
  };
  MEMPLAN_ASSIGN_OR_RETURN(made.graph.model, read_model({path}));
  MEMPLAN_RETURN_IF_ERROR(plan());
  if (source_model_.rewriting == Rewriting::kAny)
    made.amplifier = describe_amplifier(made.graph.model, made.graph.plan);
  if (!made.amplifier.empty()) return made;

  report_("measuring the kernels' scratch");
  const std::size_t largest = &largest_profile(made.graph.plan) - made.graph.plan.profiles.data();
  MEMPLAN_ASSIGN_OR_RETURN(const running::Corners corners, source_model_.corners(largest, 1));
  MEMPLAN_ASSIGN_OR_RETURN(const MeasuredScratch scratch,
                           measure_scratch(made.graph, source_model_, corners.top, stock_));
  made.unplanned_bytes = scratch.unplanned_bytes;
  sizes.engine_json = scratch.engine_json;
  if (!sizes.engine_json.empty()) MEMPLAN_RETURN_IF_ERROR(plan());

  made.row_bytes = largest_profile(made.graph.plan).arena_bytes;
  if (!source_model_.has_rows() && source_model_.focus.empty() &&
      !source_model_.is_billed_by_piece())
    return made;
  MEMPLAN_ASSIGN_OR_RETURN(const Resolver resolver, Resolver::create(made.graph.plan));
  MEMPLAN_ASSIGN_OR_RETURN(const ResolvedPlan one_row,
                           resolver.resolve(sizes_at(corners.top, source_model_.plan)));
  made.row_bytes = one_row.arena_bytes();
  return made;
}

absl::StatusOr<Candidate> CandidateMaker::whole() {
  MEMPLAN_ASSIGN_OR_RETURN(const Model model,
                           with_fixed_shapes(source_model_.inference.model(), source_model_.sizes));
  return finish(model, source_model_.sizes, /*fuses_attention=*/true);
}

absl::StatusOr<std::optional<Candidate>> CandidateMaker::with_stages_in_pieces(
    Bytes least_bytes, std::vector<std::string>& warnings) {
  const auto runs_in_stages = [&](const DeviceResolvedMemSchema& plan) {
    return session::runs_in_stages(plan, stock_.provider.device());
  };
  const auto confirm = [&](const FoundSplit& stage, DimSize least) {
    report_("comparing a stage in pieces");
    const absl::Status status = compare_stage(stage, least, stock_);
    if (!status.ok())
      warnings.push_back(absl::StrCat("a later stage is not split: ", status.message()));
    return status.ok();
  };
  MEMPLAN_ASSIGN_OR_RETURN(const Model model,
                           with_fixed_shapes(source_model_.inference.model(), source_model_.sizes));
  MEMPLAN_ASSIGN_OR_RETURN(const std::optional<Model> split,
                           split_later_stages(model, source_model_.sizes, source_model_.focus,
                                              least_bytes, runs_in_stages, confirm, report_));
  if (!split) return std::nullopt;
  MEMPLAN_ASSIGN_OR_RETURN(Candidate made,
                           finish(*split, source_model_.sizes, /*fuses_attention=*/true));
  if (!made.amplifier.empty()) return std::nullopt;
  made.graph.is_split = true;
  return made;
}

// It is split before it is fused, since the blocked layout of convolutions hides their rows.
absl::StatusOr<std::optional<Candidate>> CandidateMaker::in_pieces(std::optional<Bytes> budget) {
  const PlanOptions sizes = source_model_.sizes_to_split_for();
  MEMPLAN_ASSIGN_OR_RETURN(Model model, with_fixed_shapes(source_model_.inference.model(), sizes));
  // CUDA's attention kernels keep no scores.
  if (!stock_.provider.device().is_cuda() && sizes.profile_ranges.size() == 1) {
    MEMPLAN_ASSIGN_OR_RETURN(const ShapeInference inference, inference_for(model, sizes));
    MEMPLAN_ASSIGN_OR_RETURN(const SymbolicShapes symbolic, checked_shapes(inference, sizes));
    MEMPLAN_ASSIGN_OR_RETURN(onnx::ModelProto unfused,
                             split::unfuse_attention(inference.model(), symbolic.shapes));
    MEMPLAN_ASSIGN_OR_RETURN(model, changed(std::move(unfused), model));
  }
  // ONNX Runtime will fold what `fold` would.
  PlanOptions goal = sizes;
  goal.allow.add(Feature::kFold);
  goal.budget = budget;
  goal.on_progress = report_;
  MEMPLAN_ASSIGN_OR_RETURN(const FoundSplit found,
                           find_split(std::move(model), goal, kMostExtraWork));
  if (found.regions.empty() || found.model.overridable.size() < found.original.overridable.size() ||
      !keeps_inputs_in_range(found.original.graph, found.model.graph))
    return std::nullopt;
  MEMPLAN_ASSIGN_OR_RETURN(Candidate made,
                           finish(found.model, sizes, /*fuses_attention=*/is_for_cuda()));
  if (!made.amplifier.empty()) return std::nullopt;
  made.graph.is_split = true;
  return made;
}

}  // namespace memplan::compiling
