// The planner from top to bottom. For each profile it infers every shape as formulas, assigns the
// order, sharing and offsets, emits the result, and has the verifier prove it. If the verifier sees
// a formula contradicted, the profile is planned again with that operator's shapes sampled. If
// tensors are left dynamic or inside subgraphs, the model is then divided into stages, each of
// which goes through all of this as a model of its own.

#include "planner/pipeline.h"

#include <algorithm>

#include "planner/advice/hints.h"
#include "planner/advice/state_lengths.h"
#include "planner/advice/ties.h"
#include "planner/advice/valid_corner.h"
#include "planner/assign/emit.h"
#include "planner/assign/initial_states.h"
#include "planner/assign/stacking_orders.h"
#include "planner/assign/state_holding.h"
#include "planner/model/dim_text.h"
#include "planner/model/state_pairs.h"
#include "planner/operators/table.h"
#include "planner/options.h"
#include "planner/stages/staging.h"
#include "planner/verify/check_profile.h"
#include "planner/verify/check_stages.h"
#include "planner/verify/verify_plan.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/arithmetic.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

// By --shape, by --state, or by a --dim that no ordinary input accounts for.
void override_what_is_bound(Model& model, const ProfileDims& profiles, const PlanOptions& options) {
  std::set<std::string> own_dims;
  for (const std::vector<DimRange>& dims : profiles) {
    for (const DimRange& dim : dims) own_dims.insert(dim.name);
  }
  for (const GraphInput& input : model.graph.inputs) {
    for (const DeclaredDim& dim : input.shape.value_or(std::vector<DeclaredDim>()))
      own_dims.erase(dim.name);
  }
  const std::vector<std::string> shapes = input_shapes_of(options);
  override_initializers(model, [&](const GraphInput& input) {
    const auto is_its_shape = [&](const std::string& text) {
      const auto assignment = split_assignment(text, "");
      return assignment.ok() && assignment->first == model.graph.tensors[input.tensor].name;
    };
    const auto is_own = [&](const DeclaredDim& dim) { return own_dims.contains(dim.name); };
    return std::ranges::any_of(shapes, is_its_shape) ||
           is_state_input(model.graph.tensors[input.tensor].name, options.state) ||
           (input.shape && std::ranges::any_of(*input.shape, is_own));
  });
}

// A state cannot stay dynamic, so where the data decides its length, the user need give no hint.
absl::StatusOr<ShapeInference> with_state_lengths(const ShapeInference& inference,
                                                  const ProfileDims& profiles,
                                                  const PlanOptions& options) {
  MEMPLAN_ASSIGN_OR_RETURN(
      const ShapeInference unbounded,
      ShapeInference::create(inference.model(), options.engine_json, false, look_up_operator));
  const auto space =
      DimSpace::create(inference.graph(), {profiles.front(), input_shapes_of(options),
                                           options.limits, inference.engine().bounded_dims});
  const OpenStateLengths open =
      space.ok() ? find_open_state_lengths(unbounded, *space) : OpenStateLengths();
  if (open.like_inputs.empty() && !open.needs_bounds) return inference;
  return ShapeInference::create(inference.model(),
                                open.like_inputs.empty()
                                    ? options.engine_json
                                    : with_like_inputs(inference.engine(), open.like_inputs),
                                options.bound_dynamic || open.needs_bounds, look_up_operator);
}

// Stages copy their outputs into a state, so a cache that no subgraph touches is better off
// without.
bool gains_from_stages(const Graph& graph, const DeviceResolvedMemSchema& schema) {
  bool has_subgraphs = false;
  bool touches_state = false;
  for (const Node& node : graph.nodes) {
    if (node.subgraphs.empty()) continue;
    has_subgraphs = true;
    const auto note = [&](TensorId id) {
      touches_state |= std::ranges::any_of(graph.states, [&](const StatePair& pair) {
        return pair.input == id || pair.output == id;
      });
    };
    node.for_each_read(note);
    node.for_each_output(note);
  }
  if (!graph.states.empty()) return touches_state;
  return has_subgraphs || std::ranges::any_of(schema.profiles, [&](const Profile& profile) {
           return count_unplanned_tensors(schema, profile) > 0;
         });
}

// The defaults that a plan has folded or made views of, so that no request can replace them.
std::set<std::string> fixed_defaults(const Model& model, const Profile& profile) {
  std::set<std::string> names;
  for (const Node& node : model.graph.nodes) {
    bool is_fixed = false;
    node.for_each_output([&](TensorId id) {
      const TensorSlot& slot = profile.tensors[id];
      is_fixed |= slot.placement == Placement::kConstant || slot.sharing == Sharing::kView;
    });
    node.for_each_read([&](TensorId id) {
      if (is_fixed && std::ranges::count(model.overridable, id, &GraphInput::tensor) > 0)
        names.insert(model.graph.tensors[id].name);
    });
  }
  return names;
}

class Pipeline {
 public:
  Pipeline(const ShapeInference& inference, const PlanOptions& options, Purpose purpose)
      : inference_(inference),
        graph_(inference.graph()),
        options_(options),
        is_final_(purpose != Purpose::kTrial),
        may_stage_(purpose == Purpose::kFinal || purpose == Purpose::kCompiled),
        keeps_small_loops_(purpose == Purpose::kCompiled),
        rules_(arena_rules(inference, options)),
        result_{emit_graph(graph_, rules_.features)} {
    result_.schema.alignment = options.alignment;
    result_.schema.input_shapes = input_shapes_of(options);
    result_.schema.engine_json = inference.engine().canonical_json;
    result_.schema.bounds_dynamic = inference.bounds_dynamic();
  }

  absl::StatusOr<PlanResult> run(const ProfileDims& profiles, std::set<std::string>* distrusted) {
    std::vector<SymbolicShapes> traced;
    for (const std::vector<DimRange>& dims : profiles) {
      MEMPLAN_ASSIGN_OR_RETURN(const DimSpace space, make_space(dims));
      report("planning " + format_dims(space.dims()));
      absl::StatusOr<SymbolicShapes> symbolic = with_symbolic_shapes(
          inference_, space, {}, [&](const SymbolicShapes& own) { return add_profile(own); });
      if (is_final_ && absl::IsOutOfRange(symbolic.status()) && space.limits().empty()) {
        return absl::OutOfRangeError(
            absl::StrCat(symbolic.status().message(), suggest_valid_corner(inference_, space)));
      }
      MEMPLAN_RETURN_IF_ERROR(symbolic.status());
      if (distrusted != nullptr)
        distrusted->insert(symbolic->distrusted.begin(), symbolic->distrusted.end());
      traced.push_back(*std::move(symbolic));
    }
    if (is_final_) MEMPLAN_RETURN_IF_ERROR(add_constants());
    if (may_stage_ && gains_from_stages(graph_, result_.schema))
      MEMPLAN_RETURN_IF_ERROR(add_stages(traced));
    add_remarks();
    return std::move(result_);
  }

 private:
  // The phases after shape inference, a line each.
  absl::Status add_profile(const SymbolicShapes& symbolic) {
    MEMPLAN_ASSIGN_OR_RETURN(const auto assigned, AssignedProfile::of(inference_, symbolic, rules_,
                                                                      Thoroughness::kFull));
    auto& [bounds, workload, assignment] = *assigned;
    if (options_.strict) MEMPLAN_RETURN_IF_ERROR(refuse_dynamic(symbolic, bounds.largest));
    note_operators_used(graph_, assignment, rules_.features, result_.schema.features);
    Profile profile =
        emit_profile(workload, std::move(assignment), stored_formulas(symbolic), options_.reuse);
    profile.dims = symbolic.dims;
    profile.limits = options_.limits;
    MEMPLAN_ASSIGN_OR_RETURN(profile.states,
                             hold_states(graph_, symbolic, bounds.largest, profile));
    state_can_start_ |= can_start_empty(profile.states, bounds.largest);
    if (is_final_) MEMPLAN_RETURN_IF_ERROR(prove(symbolic, bounds, profile));

    if (is_final_ && options_.reuse)
      MEMPLAN_RETURN_IF_ERROR(add_stacking_orders(result_.schema, profile));
    const auto is_smaller = [&](const Profile& other) {
      return other.arena_bytes < profile.arena_bytes;
    };
    if (is_final_ && std::ranges::all_of(result_.schema.profiles, is_smaller))
      explain_largest(symbolic, workload);
    result_.schema.profiles.push_back(std::move(profile));
    return absl::OkStatus();
  }

  absl::Status add_stages_to(const SymbolicShapes& symbolic, Profile& profile) const {
    const std::set<std::string> fixed = fixed_defaults(inference_.model(), profile);
    const auto plan_stage =
        [&](const ShapeInference& stage,
            const DimOptions& sizes) -> absl::StatusOr<DeviceResolvedMemSchema> {
      PlanOptions options{.shapes = sizes.input_shapes,
                          .allow = options_.allow,
                          .outputs_in_arena = false,
                          .alignment = options_.alignment,
                          .reuse = options_.reuse,
                          .limits = sizes.limits,
                          .on_progress = options_.on_progress};
      std::set<std::string> distrusted;
      const auto plan = [&] {
        return run_pipeline(stage, {sizes.dims}, options, Purpose::kWithoutStages, &distrusted);
      };
      MEMPLAN_ASSIGN_OR_RETURN(PlanResult result, plan());
      // What the model as a whole lets a request replace, each stage must too.
      if (!std::ranges::includes(fixed, fixed_defaults(stage.model(), result.schema.profiles[0]))) {
        options.allow = {};
        for (const auto& [feature, operators] : options_.allow.entries()) {
          if (feature != Feature::kFold && feature != Feature::kViews)
            options.allow.set(feature, operators);
        }
        MEMPLAN_ASSIGN_OR_RETURN(result, plan());
      }
      // The next stages are told the shapes of its outputs by those formulas.
      if (!std::ranges::includes(symbolic.distrusted, distrusted))
        return refused("inference contradicts a formula");
      return std::move(result.schema);
    };
    MEMPLAN_RETURN_IF_ERROR(
        stages::add_stages(inference_, symbolic, plan_stage, keeps_small_loops_, profile));
    if (profile.stages.empty()) return refused("no node is needed");
    // Each stage's plan was verified when it was made.
    return verify::check_stages(inference_.model(), profile,
                                [](const Stage& stage, const Model& model) {
                                  return verify::check_identity(model.graph, stage.plan);
                                });
  }

  // The plan is whole without them, unless a state is to keep what an If leaves empty.
  absl::Status add_stages(const std::vector<SymbolicShapes>& traced) {
    DeviceResolvedMemSchema staged = result_.schema;
    absl::Status status;
    bool has_gained = false;
    for (std::size_t i = 0; i < traced.size() && status.ok(); ++i) {
      Profile& profile = staged.profiles[i];
      const std::int64_t before = count_unplanned_tensors(staged, profile);
      status = without_exceptions([&] { return add_stages_to(traced[i], profile); });
      has_gained |= count_unplanned_tensors(staged, profile) < before || profile.blocks.size() > 1;
    }
    const bool needs_them =
        std::ranges::any_of(staged.profiles.front().states, &StatePair::keeps_when_empty);
    if (status.ok() && (has_gained || needs_them)) result_.schema = std::move(staged);
    status = with_context("the model is not divided into stages", status);
    if (!status.ok() && !needs_them) result_.warnings.emplace_back(status.message());
    return needs_them ? status : absl::OkStatus();
  }

  absl::Status add_constants() {
    const Model& model = inference_.model();
    DeviceResolvedMemSchema& schema = result_.schema;
    ConstantSet read = inference_.constants_read();
    MEMPLAN_ASSIGN_OR_RETURN(schema.initial_states, initial_states(model, schema.profiles, read));
    MEMPLAN_ASSIGN_OR_RETURN(schema.deciding_constants,
                             digest_constants(*model.proto, model.source, read));
    return absl::OkStatus();
  }

  void report(const std::string& activity) const {
    if (options_.on_progress) options_.on_progress(activity);
  }

  absl::StatusOr<DimSpace> make_space(const std::vector<DimRange>& dims) const {
    const DimOptions given{dims, result_.schema.input_shapes, options_.limits,
                           inference_.engine().bounded_dims};
    absl::StatusOr<DimSpace> space = DimSpace::create(graph_, given);
    return space.ok() ? space : DimSpace::create(graph_, given, find_ties(inference_, given));
  }

  std::optional<TensorId> first_dynamic(const Shapes& shapes) const {
    for (const NodeId id : graph_.file_order) {
      for (const TensorId output : graph_.nodes[id].outputs) {
        if (output != kNoTensor && !shapes[output].is_sized()) return output;
      }
    }
    return std::nullopt;
  }

  absl::Status refuse_dynamic(const SymbolicShapes& symbolic, const Shapes& shapes) const {
    const std::optional<TensorId> tensor = first_dynamic(shapes);
    if (!tensor) return absl::OkStatus();
    const std::string hints = needed_hints(inference_, symbolic.witness);
    return refused(
        "--strict: ", quote(graph_.tensors[*tensor].name), " has no size: ", shapes[*tensor].cause,
        options_.bound_dynamic
            ? ""
            : "\n  --bound-dynamic plans a tensor at its operator's bound, where there is one",
        hints.empty() ? "" : "\n", hints);
  }

  absl::Status prove(const SymbolicShapes& symbolic, const SizeBounds& bounds,
                     Profile& profile) const {
    const absl::StatusOr<Verdict> verdict =
        verify_profile(inference_, symbolic, result_.schema, profile, options_.on_progress);
    if (absl::IsInternal(verdict.status())) return verdict.status();
    if (!verdict.ok())
      return absl::InternalError(
          absl::StrCat("the plan fails its own verification: ", verdict.status().message()));
    profile.unproved_cause = bounds.unproved_cause;
    if (profile.unproved_cause.empty() && !verdict->unproved.empty())
      profile.unproved_cause = "the verifier could not prove " + verdict->unproved.front();
    profile.proved = profile.unproved_cause.empty();
    return absl::OkStatus();
  }

  void explain_largest(const SymbolicShapes& symbolic, const Workload& workload) {
    result_.warnings = symbolic.warnings;
    const std::string hints = options_.bound_dynamic && first_dynamic(workload.shapes)
                                  ? needed_hints(inference_, symbolic.witness)
                                  : "";
    if (!hints.empty())
      result_.warnings.push_back("some tensors have no bound, and stay dynamic\n" + hints);
    result_.estimates.clear();
    if (!rules_.features.entries().empty() || !options_.reuse) return;
    for (const auto& [features, peak_bytes, folded_bytes] : estimate_features(workload))
      result_.estimates.push_back({features, peak_bytes, folded_bytes});
  }

  void add_remarks() {
    std::vector<std::string>& warnings = result_.warnings;
    for (const Profile& profile : result_.schema.profiles) {
      if (profile.unproved_cause.empty()) continue;
      warnings.push_back(
          absl::StrCat(format_range(profile), " is sampled, not proved: ", profile.unproved_cause));
    }
    if (!state_can_start_ && result_.schema.initial_states.empty())
      warnings.emplace_back(
          "a State starts empty, but no profile lets the dim that it grows along be 0");
    std::set<std::string> false_views;
    for (const Node& node : graph_.nodes) {
      if (rules_.features.has(Feature::kViews, node.op) &&
          sharing_of(node).view == ViewWhen::kNever)
        false_views.insert(node.op);
    }
    for (const std::string& op : false_views)
      warnings.push_back(printable(op) +
                         " is on the list for views, but may change values; it is run");
    if (!std::ranges::is_sorted(graph_.file_order))
      warnings.emplace_back(
          "the model's nodes are not in topological order; the engine must follow the plan's "
          "order");
    result_.nodes_with_subgraphs = std::ranges::count_if(
        graph_.nodes, [](const Node& node) { return !node.subgraphs.empty(); });
  }

  const ShapeInference& inference_;
  const Graph& graph_;
  const PlanOptions& options_;
  bool is_final_;
  bool may_stage_;
  const bool keeps_small_loops_;
  const ArenaRules rules_;
  PlanResult result_;
  bool state_can_start_ = false;
};

}  // namespace

absl::StatusOr<ShapeInference> prepare_inference(Model model, const ProfileDims& profiles,
                                                 const PlanOptions& options) {
  MEMPLAN_RETURN_IF_ERROR(check_alignment(options.alignment));
  override_what_is_bound(model, profiles, options);
  MEMPLAN_ASSIGN_OR_RETURN(model.graph.states, pair_states(model.graph, options.state));
  MEMPLAN_ASSIGN_OR_RETURN(ShapeInference inference,
                           ShapeInference::create(std::move(model), options.engine_json,
                                                  options.bound_dynamic, look_up_operator));
  return options.state.empty() ? inference : with_state_lengths(inference, profiles, options);
}

ArenaRules arena_rules(const ShapeInference& inference, const PlanOptions& options) {
  return {inference.engine().features_with(options.allow), options.alignment,
          options.inputs_in_arena, options.outputs_in_arena, options.reuse};
}

absl::StatusOr<PlanResult> run_pipeline(const ShapeInference& inference,
                                        const ProfileDims& profiles, const PlanOptions& options,
                                        Purpose purpose, std::set<std::string>* distrusted) {
  return Pipeline(inference, options, purpose).run(profiles, distrusted);
}

absl::StatusOr<ShapeInference> inference_for(Model model, const PlanOptions& sizes) {
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(sizes));
  return prepare_inference(std::move(model), profiles, sizes);
}

}  // namespace memplan
