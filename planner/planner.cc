#include <memplan/planner.h>

#include <algorithm>
#include <iterator>

#include "planner/arrange.h"
#include "planner/dims/survey.h"
#include "schema/arithmetic.h"
#include "schema/errors.h"
#include "schema/text.h"

namespace memplan {
namespace {

absl::StatusOr<std::vector<std::vector<DimRange>>> profile_bindings(const PlanOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(const std::vector<DimRange> common, parse_dim_bindings(options.dims));
  std::vector<std::vector<DimRange>> profiles;
  for (const std::string& text : options.profiles) {
    MEMPLAN_ASSIGN_OR_RETURN(std::vector<DimRange> own, parse_dim_bindings({text}));
    for (const DimRange& dim : common) {
      if (std::ranges::count(own, dim.name, &DimRange::name) == 0) own.push_back(dim);
    }
    profiles.push_back(std::move(own));
  }
  if (profiles.empty()) profiles.push_back(common);
  return profiles;
}

// Also guards every later sum against overflow.
absl::StatusOr<Bytes> bytes_without_reuse(const Workload& workload) {
  Bytes all = 0;
  const auto fits = [&](Bytes bytes) {
    return bytes <= kMaxBytes &&
           (all += round_up(std::max<Bytes>(bytes, 0), workload.untyped_alignment())) <= kMaxBytes;
  };
  if (!std::ranges::all_of(workload.shapes, fits, &TensorShape::bytes) ||
      !std::ranges::all_of(workload.workspaces, fits)) {
    return invalid("size overflow: the tensors add up to over 2^60 bytes");
  }
  const Roles roles = assign_roles(workload, {});
  Bytes total = 0;
  for (const TensorRole& tensor : roles.tensors) total += tensor.padded_bytes;
  for (const NodeRole& node : roles.nodes) total += node.padded_workspace;
  return total;
}

Profile to_profile(const Workload& workload, Arrangement arrangement) {
  const Packing& packing = arrangement.packing;
  Layout& layout = arrangement.layout;
  Profile profile{.arena_bytes = packing.height,
                  .lower_bound_bytes = layout.peak,
                  .folded_bytes = arrangement.roles.folded_bytes,
                  .optimal = packing.optimal,
                  .order_optimal = arrangement.order_optimal,
                  .order = std::move(layout.order)};
  const auto offset_of = [&](std::int64_t buffer) {
    return buffer == kNoBuffer ? 0 : packing.offsets[buffer];
  };
  profile.tensors.reserve(layout.tensors.size());
  for (std::size_t id = 0; id < layout.tensors.size(); ++id) {
    const TensorShape& shape = workload.shapes[id];
    const TensorLayout& tensor = layout.tensors[id];
    TensorSlot& slot = profile.tensors.emplace_back(
        TensorSlot{.dtype = shape.dtype,
                   .bytes = std::max<Bytes>(shape.bytes, 0),
                   .placement = arrangement.roles.tensors[id].placement,
                   .offset = offset_of(tensor.buffer) + tensor.offset,
                   .sharing = tensor.sharing,
                   .alias_of = tensor.alias_of,
                   .first_step = tensor.first_step,
                   .last_step = tensor.last_step,
                   .cause = shape.cause});
    if (shape.dims) slot.shape.emplace(shape.dims->begin(), shape.dims->end());
  }
  for (std::size_t id = 0; id < layout.nodes.size(); ++id) {
    NodeLayout& node = layout.nodes[id];
    profile.nodes.push_back({node.action, std::move(node.inputs_in_place),
                             offset_of(node.workspace_buffer),
                             node.workspace_buffer == kNoBuffer ? 0 : workload.workspaces[id]});
  }
  return profile;
}

void note_operators_used(const Graph& graph, const Arrangement& arrangement,
                         const FeatureSet& allowed, FeatureSet& used) {
  for (std::size_t id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!arrangement.layout.nodes[id].inputs_in_place.empty())
      used.add_operator(Feature::kConcat, node.op);
    node.for_each_output([&](TensorId output) {
      const Sharing sharing = arrangement.layout.tensors[output].sharing;
      if (sharing == Sharing::kView)
        used.add_operator(
            arrangement.roles.nodes[id].is_whole_view ? Feature::kViews : Feature::kConcat,
            node.op);
      if (sharing == Sharing::kInPlace)
        used.add_operator(
            allowed.has(Feature::kInplace, node.op) ? Feature::kInplace : Feature::kInplaceNorm,
            node.op);
    });
  }
}

absl::Status refuse_dynamic(const Graph& graph, const Shapes& shapes) {
  const auto is_dynamic = [&](TensorId id) { return id != kNoTensor && !shapes[id].is_sized(); };
  for (const NodeId id : graph.file_order) {
    const auto found = std::ranges::find_if(graph.nodes[id].outputs, is_dynamic);
    if (found == graph.nodes[id].outputs.end()) continue;
    return refused("--strict: ", quote(graph.tensors[*found].name),
                   " has no size: ", shapes[*found].cause,
                   "\n  an --engine file can give it a shape or an upper bound");
  }
  return absl::OkStatus();
}

absl::StatusOr<PlanResult> plan(const std::string& path, const PlanOptions& options) {
  MEMPLAN_RETURN_IF_ERROR(check_alignment(options.alignment));
  MEMPLAN_ASSIGN_OR_RETURN(const auto profiles, profile_bindings(options));
  MEMPLAN_ASSIGN_OR_RETURN(const Engine engine, parse_engine(options.engine_json));
  MEMPLAN_ASSIGN_OR_RETURN(const Model model, read_model(path));
  const Graph& graph = model.graph;
  MEMPLAN_RETURN_IF_ERROR(check_engine_names(engine, graph));
  MEMPLAN_ASSIGN_OR_RETURN(const ShapeInference inference, ShapeInference::create(model, engine));
  const FeatureSet allowed = engine.features_with(options.allow);
  const std::vector<Bytes> workspaces = workspaces_of(engine, graph);

  PlanResult result{{.fingerprint = graph.fingerprint,
                     .alignment = options.alignment,
                     .tensors = graph.tensors,
                     .nodes = {graph.nodes.begin(), graph.nodes.end()},
                     .input_shapes = options.shapes,
                     .engine_json = engine.canonical_json}};
  for (const auto& entry : allowed.entries()) result.schema.features.set(entry.first, {});
  Bytes largest_arena = -1;
  for (const std::vector<DimRange>& bindings : profiles) {
    MEMPLAN_ASSIGN_OR_RETURN(const DimSpace space, DimSpace::create(graph, bindings, options.shapes,
                                                                    engine.bounded_dims));
    MEMPLAN_ASSIGN_OR_RETURN(Survey survey, survey_profile(graph, inference, space));
    if (options.strict) MEMPLAN_RETURN_IF_ERROR(refuse_dynamic(graph, survey.largest));
    const Workload workload{graph,
                            survey.largest,
                            survey.opportunities,
                            workspaces,
                            options.alignment,
                            options.inputs_in_arena,
                            options.outputs_in_arena};
    MEMPLAN_ASSIGN_OR_RETURN(const Bytes no_reuse_bytes, bytes_without_reuse(workload));
    MEMPLAN_ASSIGN_OR_RETURN(Arrangement arrangement, arrange(workload, allowed, options.reuse));

    note_operators_used(graph, arrangement, allowed, result.schema.features);
    Profile& profile =
        result.schema.profiles.emplace_back(to_profile(workload, std::move(arrangement)));
    profile.dims = std::move(survey.dims);
    profile.no_reuse_bytes = no_reuse_bytes;
    if (profile.arena_bytes <= largest_arena) continue;
    largest_arena = profile.arena_bytes;
    result.warnings = std::move(survey.warnings);
    if (allowed.entries().empty() && options.reuse) result.estimates = estimate_features(workload);
  }
  result.nodes_with_subgraphs =
      std::ranges::count_if(graph.nodes, [](const Node& node) { return !node.subgraphs.empty(); });
  if (!std::ranges::is_sorted(graph.file_order)) {
    result.warnings.emplace_back(
        "the model's nodes are not in topological order; the engine must follow the plan's order");
  }
  return result;
}

}  // namespace

absl::StatusOr<PlanResult> plan_model(const std::string& model_path, const PlanOptions& options) {
  absl::StatusOr<PlanResult> result = without_exceptions([&] { return plan(model_path, options); });
  MEMPLAN_RETURN_IF_ERROR(with_context(printable(model_path), result.status()));
  return result;
}

}  // namespace memplan
