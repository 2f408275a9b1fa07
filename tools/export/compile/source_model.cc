#include "tools/export/compile/source_model.h"

#include <absl/strings/match.h>

#include <memplan/resolve.h>

#include "planner/advice/free_dims.h"
#include "planner/operators/table.h"
#include "planner/options.h"
#include "planner/pipeline.h"
#include "planner/split/amplified_rounding.h"
#include "planner/split/independent_rows.h"
#include "planner/verify/verify_plan.h"
#include "runtime/ort/kernel_facts.h"
#include "schema/base/errors.h"
#include "schema/onnx/random_nodes.h"
#include "schema/plan/describe.h"
#include "tools/export/compile/around_request.h"
#include "tools/export/compile/decoder.h"

namespace memplan::compiling {
namespace {

// Fewer rows must stay within the limits.
bool only_caps_sizes(const std::string& limit) {
  return !absl::StrContains(limit, '>') && !absl::StrContains(limit, "==");
}

absl::Status check_rows_can_be_cut(const SourceModel& source_model) {
  if (source_model.plan.profiles.size() > 1) return refused("there are several profiles");
  if (!source_model.sizes.state.empty()) return refused("a state holds all the rows");
  if (!std::ranges::all_of(source_model.sizes.limits, only_caps_sizes))
    return refused("a limit is no upper bound");
  const Graph& graph = source_model.inference.graph();
  const auto has_default = [&](const GraphInput& input) {
    return std::ranges::count(source_model.inference.model().proto->graph().initializer(),
                              graph.tensors[input.tensor].name, &onnx::TensorProto::name) > 0;
  };
  return std::ranges::any_of(graph.inputs, has_default)
             ? refused("an input with a size of its own has a default")
             : absl::OkStatus();
}

// A batch of one fixed size has no formula, so each dim is tried with its range widened.
void find_rows(SourceModel& source_model) {
  std::vector<DimRange>& dims = source_model.sizes.profile_ranges.front();
  for (DimRange& dim : dims) {
    if (!dim.expression.empty() || dim.max < 2) continue;
    PlanOptions widened = source_model.sizes;
    std::erase_if(widened.limits,
                  [&](const std::string& limit) { return absl::StrContains(limit, dim.name); });
    widened.profile_ranges.front()[&dim - dims.data()].min = 1;
    const absl::StatusOr<SymbolicShapes> symbolic = checked_shapes(source_model.inference, widened);
    const auto batch = symbolic.ok()
                           ? split::batch_dim_of(source_model.inference.graph(), *symbolic)
                           : std::nullopt;
    if (!batch || symbolic->space.independent()[*batch].name != dim.name) continue;

    absl::StatusOr<split::IndependentRows> proved =
        split::prove_independent_rows(source_model.inference.model(), *symbolic, *batch);
    absl::Status status = check_rows_can_be_cut(source_model);
    status.Update(proved.status());
    if (!status.ok()) {
      source_model.why_rows_mix = status.message();
      continue;
    }
    source_model.rows = {dim.name, std::move(proved->inputs), dim.max};
    source_model.why_rows_mix.clear();
    dim.min = std::min<std::int64_t>(dim.min, 1);
    return;
  }
}

void limit_rewriting_by_graph(SourceModel& source_model) {
  const Model& model = source_model.inference.model();
  if (randomness_of(*model.proto) == Randomness::kSeeded)
    return source_model.limit_rewriting(Rewriting::kNone,
                                        "a second graph would repeat its seeded draws");
  if (source_model.is_judged_once_fused()) return;
  if (std::string amplifier = describe_amplifier(model, source_model.plan); !amplifier.empty())
    source_model.limit_rewriting(Rewriting::kAfterAmplifiers, std::move(amplifier));
}

absl::StatusOr<SourceModel> read_with(const Model& model, const std::vector<std::string>& state,
                                      const CompileOptions& options, const ServedRequest* request,
                                      std::vector<std::string> findings) {
  PlanOptions sizes{.dims = options.dims,
                    .shapes = options.shapes,
                    .profiles = options.profiles,
                    .outputs_in_arena = false,
                    .limits = options.limits,
                    .state = state};
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims given, profiles_of(sizes));
  MEMPLAN_ASSIGN_OR_RETURN(ShapeInference inference, inference_for(model, sizes));
  if (!state.empty()) {
    MEMPLAN_RETURN_IF_ERROR(tie_total_length(inference, sizes, findings));
    MEMPLAN_ASSIGN_OR_RETURN(inference, inference_for(model, sizes));
  }
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims tied, profiles_of(sizes));
  const bool follows_request =
      given.front().empty() && (request != nullptr || !options.data_folder.empty());
  const bool has_open_dims =
      options.finds_ranges &&
      (follows_request || !DimSpace::create(inference.graph(), {tied.front()}).ok());
  MEMPLAN_ASSIGN_OR_RETURN(SourceModel source_model,
                           has_open_dims ? plan_around_request(inference, sizes, given.front(),
                                                               options.data_folder, request)
                                         : SourceModel::planned(inference, sizes));
  source_model.findings = std::move(findings);
  source_model.request = request;
  find_rows(source_model);
  source_model.plan.profiles.front().dims = source_model.sizes.profile_ranges.front();
  find_prompt_pieces(source_model, options.kernels.device.starts_with("cuda"));
  limit_rewriting_by_graph(source_model);
  return source_model;
}

}  // namespace

absl::StatusOr<SymbolicShapes> checked_shapes(const ShapeInference& inference,
                                              const PlanOptions& sizes) {
  MEMPLAN_ASSIGN_OR_RETURN(
      const DimSpace space,
      DimSpace::create(inference.graph(),
                       {sizes.profile_ranges.front(), input_shapes_of(sizes), sizes.limits}));
  return with_symbolic_shapes(inference, space, {}, [&](const SymbolicShapes& symbolic) {
    return verify_formulas(inference, symbolic);
  });
}

absl::StatusOr<SourceModel> SourceModel::planned(const ShapeInference& inference,
                                                 PlanOptions sizes) {
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(sizes));
  MEMPLAN_ASSIGN_OR_RETURN(PlanResult result,
                           run_pipeline(inference, profiles, sizes, Purpose::kWithoutStages));
  // From here on the dims are typed, and include those that --shape has made.
  sizes.dims.clear();
  sizes.dim_ranges.clear();
  sizes.profiles.clear();
  sizes.profile_ranges.clear();
  for (const Profile& profile : result.schema.profiles)
    sizes.profile_ranges.push_back(profile.dims);
  // Fusing leaves nothing to fold, and what a Session folded would be private to each process.
  MEMPLAN_ASSIGN_OR_RETURN(sizes.allow,
                           FeatureSet::parse("views,inplace,inplace-norm,concat,reorder"));
  sizes.allow.add_operator(Feature::kInplace, session::kBlockedConvolution);
  return SourceModel{inference, std::move(sizes), std::move(result.schema),
                     std::move(result.warnings),
                     std::make_shared<running::LoopWatchdog>(inference.model())};
}

absl::StatusOr<SourceModel> SourceModel::read(const std::string& path,
                                              const CompileOptions& options,
                                              const ServedRequest* request) {
  MEMPLAN_ASSIGN_OR_RETURN(const Model model, read_model({path}));
  std::vector<std::string> findings;
  const bool looks_for_caches =
      options.finds_state && options.state.empty() && !options.finds_ranges;
  const std::vector<std::string> caches =
      looks_for_caches ? find_caches(model.graph, findings) : options.state;
  absl::StatusOr<SourceModel> source_model = read_with(model, caches, options, request, findings);
  if (source_model.ok() || !looks_for_caches || caches.empty()) return source_model;
  absl::StatusOr<SourceModel> stateless = read_with(model, {}, options, request, {});
  if (!stateless.ok()) return source_model;
  stateless->warnings.push_back(
      absl::StrCat("no State can hold the caches: ", source_model.status().message()));
  return stateless;
}

std::string describe_amplifier(const Model& model, const DeviceResolvedMemSchema& plan) {
  const std::optional<NodeId> node = split::find_amplifier(model, plan.profiles.front());
  return node ? describe_node(*node, model.graph.nodes[*node]) + " amplifies rounding" : "";
}

void SourceModel::limit_rewriting(Rewriting most, std::string reason) {
  if (most != Rewriting::kOnlyRows) rows = {};
  prompt = {};
  rewriting = most;
  why_as_given = std::move(reason);
}

bool SourceModel::is_billed_by_piece() const {
  if (prompt.inputs.empty() || !focus.empty()) return false;
  const TensorId tokens =
      std::ranges::find(plan.tensors, prompt.inputs.front(), &TensorInfo::name) -
      plan.tensors.begin();
  return plan.profiles.front().tensors[tokens].shape->front() == 1;
}

bool SourceModel::is_judged_once_fused() const {
  return std::ranges::any_of(inference.graph().nodes, [](const Node& node) {
    return traits_of(node).quantization == Quantization::kQuantizes;
  });
}

std::int64_t SourceModel::billed_rows() const {
  if (!has_rows()) return 1;
  const auto at_focus = focus.find(rows.dim);
  return std::max<std::int64_t>(at_focus != focus.end() ? at_focus->second : rows.most, 1);
}

bool SourceModel::has_defaults_to_replace() const {
  constexpr std::int64_t kFirstWithDefaults = 4;  // Earlier, every initializer had to be an input.
  return !inference.model().overridable.empty() &&
         inference.model().proto->ir_version() >= kFirstWithDefaults;
}

absl::StatusOr<DeviceResolvedMemSchema> SourceModel::at_focus(
    const DeviceResolvedMemSchema& ranged) const {
  if (focus.empty()) return ranged;
  return resolve(ranged, sizes_at({.values = focus}, plan));
}

PlanOptions SourceModel::sizes_to_split_for() const {
  PlanOptions one = sizes;
  if (!focus.empty()) {
    one.profile_ranges = {near_focus.dims};
    one.limits = near_focus.limits;
  }
  for (DimRange& dim : one.profile_ranges.front()) {
    if (has_rows() && dim.name == rows.dim) dim = {dim.name, 1, 1};
  }
  return one;
}

absl::StatusOr<running::Corners> SourceModel::corners(std::size_t profile,
                                                      std::int64_t with_rows) const {
  std::vector<DimSize> pinned;
  if (has_rows()) pinned.push_back({rows.dim, std::min(with_rows, rows.most)});
  if (is_billed_by_piece()) pinned.push_back({prompt_dim, prompt.tokens_at_once});
  for (const auto& [name, size] : focus) {
    if (!has_rows() || name != rows.dim) pinned.push_back({name, size});
  }
  return running::narrowed_corners(inference, plan, profile, pinned);
}

std::optional<DimPoint> SourceModel::point_at(const DimValues& values) const {
  std::vector<DimSize> dims;
  for (const DimRange& dim : plan.profiles.front().dims) {
    if (dim.expression.empty()) dims.push_back({dim.name, values.at(dim.name)});
  }
  const auto found = running::corners_at(inference, plan, dims).value_or(std::nullopt);
  // Not every kernel checks its sizes before it writes.
  const bool runs = found && is_valid_at(inference, found->top.input_dims, Unusual::kThoseThatRun);
  return runs ? std::optional(found->top) : std::nullopt;
}

std::vector<DimPoint> SourceModel::points_beside(const DimPoint& top) const {
  std::vector<DimPoint> points;
  for (const DimRange& dim : plan.profiles.front().dims) {
    if (!has_state() || !dim.expression.empty() || top.values.at(dim.name) <= dim.min) continue;
    DimValues values = top.values;
    values[dim.name] = dim.min;
    if (std::optional<DimPoint> point = point_at(values)) points.push_back(*std::move(point));
  }
  return points;
}

std::vector<NamedValue> named_inputs(const Graph& graph, const running::Values& values) {
  std::vector<NamedValue> inputs;
  for (const GraphInput& input : graph.inputs) {
    if (values[input.tensor])
      inputs.push_back({graph.tensors[input.tensor].name, SessionValue::of(values[input.tensor])});
  }
  return inputs;
}

absl::StatusOr<Sample> SourceModel::made_up_sample(const DimPoint& point) const {
  MEMPLAN_ASSIGN_OR_RETURN(const running::Values inputs, running::seeded_inputs(inference, point));
  return Sample{running::label_of(point), named_inputs(inference.graph(), inputs),
                /*is_made_up=*/true, point};
}

std::vector<DimSize> sizes_at(const DimPoint& point, const DeviceResolvedMemSchema& plan) {
  std::vector<DimSize> dims;
  for (const DimRange& dim : plan.profiles.front().dims) {
    if (dim.expression.empty()) dims.push_back({dim.name, point.values.at(dim.name)});
  }
  return dims;
}

}  // namespace memplan::compiling
