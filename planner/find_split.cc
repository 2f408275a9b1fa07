#include "planner/find_split.h"

#include "planner/options.h"
#include "planner/pipeline.h"
#include "planner/split/search.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/choose_profile.h"

namespace memplan {
namespace {

split::PlanSettings settings_for(const ShapeInference& inference,
                                 const DeviceResolvedMemSchema& plan, const PlanOptions& options,
                                 std::set<std::string> distrusted) {
  split::PlanSettings settings{{}, arena_rules(inference, options), std::move(distrusted)};
  for (const Profile& profile : plan.profiles)
    settings.profiles.push_back(
        {profile.dims, plan.input_shapes, options.limits, inference.engine().bounded_dims});
  return settings;
}

absl::Status check_engine(const Engine& engine) {
  for (const auto& [node, bytes] : engine.node_workspaces) {
    if (node.starts_with("#"))
      return invalid("engine file: splitting renumbers the nodes, so ", quote(node),
                     " must go by its name");
  }
  return absl::OkStatus();
}

void warn_of_lost_inputs(const Model& original, const Model& split,
                         std::vector<std::string>& warnings) {
  for (const GraphInput& input : original.overridable) {
    const std::string& name = original.graph.tensors[input.tensor].name;
    const auto is_same = [&](const GraphInput& other) {
      return split.graph.tensors[other.tensor].name == name;
    };
    if (std::ranges::any_of(split.overridable, is_same)) continue;
    warnings.push_back("the split model does not take the input " + quote(name) +
                       ", since the cuts rest on its default; to feed it, bind it with --shape");
  }
}

}  // namespace

absl::StatusOr<FoundSplit> find_split(Model model, const PlanOptions& options,
                                      double max_extra_work, double least_gain) {
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(options));
  const ModelSource source = model.source;
  MEMPLAN_ASSIGN_OR_RETURN(auto inference, prepare_inference(std::move(model), profiles, options));
  MEMPLAN_RETURN_IF_ERROR(check_engine(inference.engine()));
  std::set<std::string> distrusted;
  MEMPLAN_ASSIGN_OR_RETURN(PlanResult before, run_pipeline(inference, profiles, options,
                                                           Purpose::kWithoutStages, &distrusted));
  FoundSplit result{inference.model(), inference.model(), before.schema, before};
  if (largest_profile(before.schema).arena_bytes <= options.budget.value_or(0)) return result;

  const auto open =
      [&](std::shared_ptr<const onnx::ModelProto> proto) -> absl::StatusOr<ShapeInference> {
    MEMPLAN_ASSIGN_OR_RETURN(Model rewritten, model_of(std::move(proto), source));
    return prepare_inference(std::move(rewritten), profiles, options);
  };
  const auto report = [&](const std::string& activity) {
    if (options.on_progress) options.on_progress(activity);
  };
  const split::PlanSettings settings =
      settings_for(inference, before.schema, options, std::move(distrusted));
  MEMPLAN_ASSIGN_OR_RETURN(auto original, split::TrialPlan::run(std::move(inference), settings));
  MEMPLAN_ASSIGN_OR_RETURN(split::Version found, split::search(std::move(original), settings,
                                                               {options.budget, max_extra_work,
                                                                open, report, least_gain}));
  if (found.regions.empty()) return result;

  MEMPLAN_ASSIGN_OR_RETURN(
      PlanResult after, run_pipeline(found.trial->inference(), profiles, options, Purpose::kFinal));
  if (largest_profile(after.schema).arena_bytes >= largest_profile(before.schema).arena_bytes)
    return result;
  warn_of_lost_inputs(result.original, found.trial->inference().model(), after.warnings);
  return FoundSplit{result.original,  found.trial->inference().model(), std::move(before.schema),
                    std::move(after), std::move(found.regions),         found.extra_work};
}

}  // namespace memplan
