#include "planner/split_model.h"

#include "planner/options.h"
#include "planner/pipeline.h"
#include "planner/split/search.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

Bytes arena_of(const DeviceResolvedMemSchema& schema) {
  return std::ranges::max(schema.profiles, {}, &Profile::arena_bytes).arena_bytes;
}

split::Brief brief_for(const Subject& subject, const DeviceResolvedMemSchema& plan,
                       const PlanOptions& options, std::set<std::string> distrusted) {
  split::Brief brief{{}, arena_rules(subject, options), std::move(distrusted)};
  for (const Profile& profile : plan.profiles)
    brief.profiles.push_back(
        {profile.dims, plan.input_shapes, options.limits, subject.engine().bounded_dims});
  return brief;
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

absl::StatusOr<SplitResult> run_split(const ModelSource& source, const PlanOptions& options,
                                      double max_extra_work) {
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(options));
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model(source));
  MEMPLAN_ASSIGN_OR_RETURN(auto subject, open_subject(std::move(model), profiles, options));
  MEMPLAN_RETURN_IF_ERROR(check_engine(subject->engine()));
  std::set<std::string> distrusted;
  MEMPLAN_ASSIGN_OR_RETURN(PlanResult before,
                           run_stages(*subject, profiles, options, Purpose::kFinal, &distrusted));
  SplitResult result{subject->model(), subject->model(), before.schema, before};
  if (arena_of(before.schema) <= options.budget.value_or(0)) return result;

  const auto open = [&](std::shared_ptr<const onnx::ModelProto> proto)
      -> absl::StatusOr<std::unique_ptr<const Subject>> {
    MEMPLAN_ASSIGN_OR_RETURN(Model rewritten, model_of(std::move(proto), source));
    return open_subject(std::move(rewritten), profiles, options);
  };
  const auto report = [&](const std::string& activity) {
    if (options.on_progress) options.on_progress(activity);
  };
  const split::Brief brief = brief_for(*subject, before.schema, options, std::move(distrusted));
  MEMPLAN_ASSIGN_OR_RETURN(auto original, split::Trial::run(std::move(subject), brief));
  MEMPLAN_ASSIGN_OR_RETURN(
      split::Version found,
      split::search(std::move(original), brief, {options.budget, max_extra_work, open, report}));
  if (found.regions.empty()) return result;

  MEMPLAN_ASSIGN_OR_RETURN(PlanResult after,
                           run_stages(found.trial->subject(), profiles, options, Purpose::kFinal));
  if (arena_of(after.schema) >= arena_of(before.schema)) return result;
  warn_of_lost_inputs(result.original, found.trial->subject().model(), after.warnings);
  return SplitResult{result.original,  found.trial->subject().model(), std::move(before.schema),
                     std::move(after), std::move(found.regions),       found.extra_work};
}

}  // namespace

absl::StatusOr<SplitResult> split_model(const std::string& model_path, const PlanOptions& options,
                                        double max_extra_work) {
  absl::StatusOr<SplitResult> result =
      without_exceptions([&] { return run_split({model_path}, options, max_extra_work); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), result.status()));
  return result;
}

}  // namespace memplan
