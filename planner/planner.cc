#include <memplan/planner.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "planner/audit/audit.h"
#include "planner/emit/emit.h"
#include "planner/options.h"
#include "planner/survey/survey.h"
#include "schema/arithmetic.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

// The stages of one profile, a line each.
absl::Status add_profile(const Subject& subject, const std::vector<DimRange>& dims,
                         const PlanOptions& options, PlanResult& result) {
  const Graph& graph = subject.graph();
  const Engine& engine = subject.engine();
  const FeatureSet allowed = engine.features_with(options.allow);
  const std::vector<Bytes> workspaces = workspaces_of(engine, graph);
  DeviceResolvedMemSchema& schema = result.schema;

  MEMPLAN_ASSIGN_OR_RETURN(const DimSpace space,
                           DimSpace::create(graph, dims, schema.input_shapes, engine.bounded_dims));
  MEMPLAN_ASSIGN_OR_RETURN(Survey survey, survey_profile(graph, subject.inference(), space));
  if (options.strict) MEMPLAN_RETURN_IF_ERROR(refuse_dynamic(graph, survey.largest));
  const Workload workload{graph,
                          survey.largest,
                          survey.opportunities,
                          workspaces,
                          options.alignment,
                          options.inputs_in_arena,
                          options.outputs_in_arena};
  MEMPLAN_ASSIGN_OR_RETURN(Arrangement arrangement, arrange(workload, allowed, options.reuse));
  note_operators_used(graph, arrangement, allowed, schema.features);
  Profile& profile = schema.profiles.emplace_back(emit_profile(workload, std::move(arrangement)));
  profile.dims = std::move(survey.dims);

  if (&profile != &*std::ranges::max_element(schema.profiles, {}, &Profile::arena_bytes))
    return absl::OkStatus();
  result.warnings = std::move(survey.warnings);
  result.estimates.clear();
  if (!allowed.entries().empty() || !options.reuse) return absl::OkStatus();
  for (const auto& [features, peak_bytes, folded_bytes] : estimate_features(workload))
    result.estimates.push_back({features, peak_bytes, folded_bytes});
  return absl::OkStatus();
}

void add_remarks(const Graph& graph, const FeatureSet& allowed, PlanResult& result) {
  std::set<std::string> false_views;
  for (const Node& node : graph.nodes) {
    if (allowed.has(Feature::kViews, node.op) && sharing_of(node).view == ViewWhen::kNever)
      false_views.insert(node.op);
  }
  for (const std::string& op : false_views)
    result.warnings.push_back(printable(op) +
                              " is on the list for views, but may change values; it is run");
  result.nodes_with_subgraphs =
      std::ranges::count_if(graph.nodes, [](const Node& node) { return !node.subgraphs.empty(); });
  if (!std::ranges::is_sorted(graph.file_order)) {
    result.warnings.emplace_back(
        "the model's nodes are not in topological order; the engine must follow the plan's order");
  }
}

absl::StatusOr<PlanResult> plan(const ModelSource& source, const PlanOptions& options) {
  MEMPLAN_RETURN_IF_ERROR(check_alignment(options.alignment));
  MEMPLAN_ASSIGN_OR_RETURN(const auto profiles, profiles_of(options));
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model(source));
  MEMPLAN_ASSIGN_OR_RETURN(const auto subject,
                           Subject::open(std::move(model), options.engine_json));
  const FeatureSet allowed = subject->engine().features_with(options.allow);
  PlanResult result{emit_graph(subject->graph(), allowed)};
  result.schema.alignment = options.alignment;
  result.schema.input_shapes = input_shapes_of(options);
  result.schema.engine_json = subject->engine().canonical_json;
  for (const std::vector<DimRange>& dims : profiles)
    MEMPLAN_RETURN_IF_ERROR(add_profile(*subject, dims, options, result));
  add_remarks(subject->graph(), allowed, result);
  return result;
}

absl::Status verify_against(const ModelSource& source, const DeviceResolvedMemSchema& schema) {
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model(source));
  MEMPLAN_ASSIGN_OR_RETURN(const auto subject, open_subject_of(schema, std::move(model)));
  return audit(*subject, schema);
}

ModelSource source_of(const ModelInMemory& model) {
  return {.bytes = model.bytes, .data_folder = model.external_data_folder};
}

}  // namespace

absl::StatusOr<PlanResult> plan_model(const std::string& model_path, const PlanOptions& options) {
  absl::StatusOr<PlanResult> result =
      without_exceptions([&] { return plan({model_path}, options); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), result.status()));
  return result;
}

absl::Status verify_plan(const std::string& model_path, const DeviceResolvedMemSchema& schema) {
  return with_context(printable(model_path),
                      without_exceptions([&] { return verify_against({model_path}, schema); }));
}

absl::StatusOr<PlanResult> plan_model_in_memory(const ModelInMemory& model,
                                                const PlanOptions& options) {
  return without_exceptions([&] { return plan(source_of(model), options); });
}

absl::Status verify_plan_in_memory(const ModelInMemory& model,
                                   const DeviceResolvedMemSchema& schema) {
  return without_exceptions([&] { return verify_against(source_of(model), schema); });
}

}  // namespace memplan
