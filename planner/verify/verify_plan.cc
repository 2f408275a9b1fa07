// Judges a plan against its model, in three parts.
//
// At sample points, ordinary inference gives shapes with no formula involved. The formulas must
// give the same, and the profile must be safe on them, both as stored and as resolved there. Then
// the profile is checked once on the formulas, which stand for every size. Last, each claim that
// this could not prove is put to ordinary inference at the point where the formulas say that it
// fails. A claim that holds there too is reported as unproved, and is no error.

#include "planner/verify/verify_plan.h"

#include <absl/strings/cord.h>

#include "planner/operators/table.h"
#include "planner/symbolic/bounds.h"
#include "planner/verify/check_formulas.h"
#include "planner/verify/check_profile.h"
#include "planner/verify/check_stages.h"
#include "planner/verify/check_streaming.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/onnx/deciding_constants.h"
#include "schema/plan/describe.h"

namespace memplan {
namespace {

constexpr const char* kContradictedOperator = "memplan/contradicted-operator";
constexpr std::size_t kMostClaimsFollowed = 64;

absl::Status check_traced(const Graph& graph, const SymbolicShapes& symbolic, const DimPoint& point,
                          const Shapes& shapes) {
  const std::optional<TensorId> tensor =
      symbolic.has_one_point() ? std::nullopt : first_contradicted(graph, symbolic, point, shapes);
  if (!tensor) return absl::OkStatus();
  absl::Status status = absl::InternalError("inference contradicts the formula of " +
                                            quote(graph.tensors[*tensor].name));
  status.SetPayload(kContradictedOperator, absl::Cord(graph.nodes[graph.producers[*tensor]].op));
  return status;
}

Sampling sampling_for(const SymbolicShapes& symbolic) {
  return symbolic.first_sampled() != nullptr ? Sampling::kThorough : Sampling::kSpotCheck;
}

class ProfileVerifier {
 public:
  ProfileVerifier(const ShapeInference& inference, const SymbolicShapes& symbolic,
                  const DeviceResolvedMemSchema& schema, const Profile& profile,
                  verify::Liveness liveness)
      : inference_(inference),
        graph_(inference.graph()),
        symbolic_(symbolic),
        domain_(symbolic.algebra->domain()),
        schema_(schema),
        profile_(profile),
        liveness_(std::move(liveness)),
        workspaces_(workspaces_of(inference.engine(), graph_)) {
    if (profile.formulas) resolver_.emplace(schema, profile);
  }

  absl::StatusOr<Verdict> run(const Progress& progress) {
    MEMPLAN_RETURN_IF_ERROR(verify::check_streaming(graph_, symbolic_.shapes, liveness_, profile_));
    Verdict verdict;
    const PointVisitor visit = [&](const DimPoint& point, const Shapes& shapes) {
      if (progress) progress("verifying at " + point.description);
      return check_point(point, shapes);
    };
    MEMPLAN_ASSIGN_OR_RETURN(verdict.points, for_each_valid_point(inference_, symbolic_,
                                                                  sampling_for(symbolic_), visit));
    if (symbolic_.has_one_point()) return verdict;

    MEMPLAN_ASSIGN_OR_RETURN(
        std::vector<verify::UnprovedClaim> claims,
        verify::check_profile(graph_, symbolic_.shapes, liveness_, schema_.features, profile_));
    add_workspace_claims(claims);
    MEMPLAN_RETURN_IF_ERROR(follow(claims));
    for (verify::UnprovedClaim& claim : claims) verdict.unproved.push_back(std::move(claim.about));
    if (profile_.formulas && !are_traced_formulas(*profile_.formulas, symbolic_))
      verdict.unproved.emplace_back(
          "the plan's own formulas, which this build would write differently");
    return verdict;
  }

 private:
  absl::Status check_workspaces(const DimPoint& point, const Profile& profile) const {
    for (const NodeId id : profile.order) {
      if (workspaces_[id] == nullptr || profile.nodes[id].action != NodeAction::kRun) continue;
      MEMPLAN_ASSIGN_OR_RETURN(const Bytes needed, evaluate_dim(*workspaces_[id], point.values));
      if (profile.nodes[id].workspace_bytes < needed) {
        return refused(describe_node(id, graph_.nodes[id]), " needs a workspace of ", needed,
                       " bytes, and has ", profile.nodes[id].workspace_bytes);
      }
    }
    return absl::OkStatus();
  }

  void add_workspace_claims(std::vector<verify::UnprovedClaim>& claims) const {
    for (const NodeId id : profile_.order) {
      const NodeSlot& slot = profile_.nodes[id];
      if (slot.action != NodeAction::kRun || slot.workspace_bytes >= symbolic_.workspace_bytes[id])
        continue;
      claims.push_back({"the workspace of " + describe_node(id, graph_.nodes[id]),
                        largest_shape({symbolic_.workspaces[id]})->at});
    }
  }

  absl::Status replay(const DimPoint& point, const Shapes& shapes, const Profile& profile) const {
    MEMPLAN_RETURN_IF_ERROR(check_workspaces(point, profile));
    return verify::check_profile(graph_, shapes, liveness_, schema_.features, profile).status();
  }

  absl::Status check_resolved(const DimPoint& point, const Shapes& shapes) const {
    std::vector<DimSize> dims;
    dims.reserve(profile_.dims.size());
    for (const DimRange& dim : profile_.dims) dims.push_back({dim.name, point.values.at(dim.name)});
    MEMPLAN_ASSIGN_OR_RETURN(const ResolvedSizes sizes, resolver_->resolve(dims));
    MEMPLAN_RETURN_IF_ERROR(check_resolved_shapes(graph_, *resolver_, sizes, shapes));
    return with_context("once resolved", replay(point, shapes, resolver_->to_profile(sizes, dims)));
  }

  // Formulas claim nothing at a point that they take to be invalid.
  absl::Status check_point(const DimPoint& point, const Shapes& shapes) const {
    const bool is_covered = domain_.broken_condition(point.sizes) == nullptr;
    MEMPLAN_RETURN_IF_ERROR(check_traced(graph_, symbolic_, point, shapes));
    absl::Status status = replay(point, shapes, profile_);
    if (status.ok() && is_covered && resolver_) status = check_resolved(point, shapes);
    return point.description.empty() ? status : with_context("with " + point.description, status);
  }

  // A point at which the formulas see a fault is put to ordinary inference, which has the last
  // word.
  absl::Status follow(const std::vector<verify::UnprovedClaim>& claims) const {
    std::set<Point> points;
    for (const verify::UnprovedClaim& claim : claims) {
      if (!claim.worst_point || points.size() >= kMostClaimsFollowed) continue;
      const Point sizes =
          nearest_valid_point(domain_, *claim.worst_point).value_or(*claim.worst_point);
      const absl::StatusOr<DimPoint> point = symbolic_.space.point(sizes);
      if (!points.insert(sizes).second || !point.ok()) continue;
      const absl::StatusOr<Shapes> shapes = inference_.run(*point);
      if (shapes.ok()) MEMPLAN_RETURN_IF_ERROR(check_point(*point, *shapes));
    }
    return absl::OkStatus();
  }

  const ShapeInference& inference_;
  const Graph& graph_;
  const SymbolicShapes& symbolic_;
  const Domain& domain_;
  const DeviceResolvedMemSchema& schema_;
  const Profile& profile_;
  verify::Liveness liveness_;
  std::vector<const std::string*> workspaces_;
  std::optional<ProfileResolver> resolver_;
};

absl::StatusOr<ShapeInference> inference_for_model(const DeviceResolvedMemSchema& schema,
                                                   Model model) {
  MEMPLAN_RETURN_IF_ERROR(verify::check_identity(model.graph, schema));
  MEMPLAN_RETURN_IF_ERROR(check_deciding_constants(*model.proto, model.source, schema));
  return ShapeInference::create(std::move(model), schema.engine_json, schema.bounds_dynamic,
                                look_up_operator);
}

absl::Status verify_stages(const ShapeInference& inference, const Profile& profile,
                           const Progress& progress, Verdict& verdict) {
  return verify::check_stages(inference.model(), profile, [&](const Stage& stage, Model model) {
    MEMPLAN_ASSIGN_OR_RETURN(const ShapeInference own,
                             inference_for_model(stage.plan, std::move(model)));
    MEMPLAN_ASSIGN_OR_RETURN(std::vector<Verdict> verdicts,
                             verify_profiles(own, stage.plan, progress));
    std::ranges::move(verdicts.front().unproved, std::back_inserter(verdict.unproved));
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<ShapeInference> inference_for_plan(const DeviceResolvedMemSchema& schema,
                                                  const ModelSource& source) {
  MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model(source));
  override_initializers(model, [&](const GraphInput& input) {
    return input.tensor < std::ssize(schema.tensors) &&
           schema.tensors[input.tensor].origin == TensorOrigin::kGraphInput;
  });
  return inference_for_model(schema, std::move(model));
}

absl::StatusOr<DimSpace> space_of(const ShapeInference& inference,
                                  const DeviceResolvedMemSchema& schema, const Profile& profile) {
  return DimSpace::create(inference.graph(), {profile.dims, schema.input_shapes, profile.limits,
                                              inference.engine().bounded_dims});
}

absl::StatusOr<SymbolicShapes> with_symbolic_shapes(
    const ShapeInference& inference, const DimSpace& space, std::set<std::string> distrusted,
    const std::function<absl::Status(const SymbolicShapes&)>& body) {
  while (true) {
    MEMPLAN_ASSIGN_OR_RETURN(SymbolicShapes symbolic,
                             infer_symbolic_shapes(inference, space, distrusted));
    symbolic.distrusted = distrusted;
    absl::Status status = body(symbolic);
    if (status.ok()) return symbolic;
    const std::optional<absl::Cord> op = status.GetPayload(kContradictedOperator);
    if (!op || !distrusted.emplace(*op).second) return status;
  }
}

absl::Status verify_formulas(const ShapeInference& inference, const SymbolicShapes& symbolic) {
  const PointVisitor visit = [&](const DimPoint& point, const Shapes& shapes) {
    return check_traced(inference.graph(), symbolic, point, shapes);
  };
  return for_each_valid_point(inference, symbolic, sampling_for(symbolic), visit).status();
}

absl::StatusOr<Verdict> verify_profile(const ShapeInference& inference,
                                       const SymbolicShapes& symbolic,
                                       const DeviceResolvedMemSchema& schema,
                                       const Profile& profile, const Progress& progress) {
  MEMPLAN_ASSIGN_OR_RETURN(verify::Liveness liveness,
                           verify::derive_liveness(inference.graph(), profile.order));
  return ProfileVerifier(inference, symbolic, schema, profile, std::move(liveness)).run(progress);
}

absl::StatusOr<std::vector<Verdict>> verify_profiles(const ShapeInference& inference,
                                                     const DeviceResolvedMemSchema& schema,
                                                     const Progress& progress) {
  std::vector<Verdict> verdicts;
  for (const Profile& profile : schema.profiles) {
    MEMPLAN_ASSIGN_OR_RETURN(const DimSpace space, space_of(inference, schema, profile));
    const auto judge = [&](const SymbolicShapes& symbolic) {
      MEMPLAN_ASSIGN_OR_RETURN(Verdict verdict,
                               verify_profile(inference, symbolic, schema, profile, progress));
      verdicts.push_back(std::move(verdict));
      return absl::OkStatus();
    };
    MEMPLAN_RETURN_IF_ERROR(with_symbolic_shapes(inference, space, {}, judge).status());
    MEMPLAN_RETURN_IF_ERROR(verify_stages(inference, profile, progress, verdicts.back()));
  }
  return verdicts;
}

}  // namespace memplan
