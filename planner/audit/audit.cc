#include "planner/audit/audit.h"

#include "planner/infer/valid_points.h"
#include "planner/verify/check_profile.h"
#include "schema/base/errors.h"
#include "schema/describe.h"

namespace memplan {
namespace {

absl::Status check_workspaces(const Graph& graph, const Engine& engine, const Profile& profile) {
  const std::vector<Bytes> needed = workspaces_of(engine, graph);
  for (const NodeId id : profile.order) {
    if (profile.nodes[id].action == NodeAction::kRun &&
        profile.nodes[id].workspace_bytes < needed[id]) {
      return refused(describe_node(id, graph.nodes[id]), " needs a workspace of ", needed[id],
                     " bytes, and has ", profile.nodes[id].workspace_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<const Subject>> open_subject_of(
    const DeviceResolvedMemSchema& schema, Model model) {
  MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
  MEMPLAN_RETURN_IF_ERROR(verify::check_identity(model.graph, schema));
  return Subject::open(std::move(model), schema.engine_json);
}

absl::Status audit(const Subject& subject, const DeviceResolvedMemSchema& schema) {
  const Graph& graph = subject.graph();
  const Engine& engine = subject.engine();
  for (const Profile& profile : schema.profiles) {
    MEMPLAN_RETURN_IF_ERROR(check_workspaces(graph, engine, profile));
    MEMPLAN_ASSIGN_OR_RETURN(const verify::Liveness liveness,
                             verify::derive_liveness(graph, profile.order));
    MEMPLAN_ASSIGN_OR_RETURN(
        const DimSpace space,
        DimSpace::create(graph, profile.dims, schema.input_shapes, engine.bounded_dims));
    MEMPLAN_RETURN_IF_ERROR(for_each_valid_point(
        graph, subject.inference(), space, [&](const DimPoint& point, const Shapes& shapes) {
          const absl::Status status =
              verify::check_profile(graph, shapes, liveness, schema.features, profile);
          return point.description.empty() ? status
                                           : with_context("with " + point.description, status);
        }));
  }
  return absl::OkStatus();
}

}  // namespace memplan
