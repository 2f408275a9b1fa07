#include <memplan/planner.h>

#include "planner/dims/survey.h"
#include "planner/verify/check_profile.h"
#include "schema/errors.h"
#include "schema/text.h"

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

absl::Status verify_model(const std::string& path, const DeviceResolvedMemSchema& schema) {
  MEMPLAN_RETURN_IF_ERROR(validate_schema(schema));
  MEMPLAN_ASSIGN_OR_RETURN(const Model model, read_model(path));
  const Graph& graph = model.graph;
  MEMPLAN_RETURN_IF_ERROR(verify::check_identity(graph, schema));
  MEMPLAN_ASSIGN_OR_RETURN(const Engine engine, parse_engine(schema.engine_json));
  MEMPLAN_ASSIGN_OR_RETURN(const ShapeInference inference, ShapeInference::create(model, engine));
  for (const Profile& profile : schema.profiles) {
    MEMPLAN_RETURN_IF_ERROR(check_workspaces(graph, engine, profile));
    MEMPLAN_ASSIGN_OR_RETURN(const verify::Liveness liveness,
                             verify::derive_liveness(graph, profile.order));
    MEMPLAN_ASSIGN_OR_RETURN(
        const DimSpace space,
        DimSpace::create(graph, profile.dims, schema.input_shapes, engine.bounded_dims));
    MEMPLAN_RETURN_IF_ERROR(for_each_valid_point(
        graph, inference, space, [&](const DimPoint& point, const Shapes& shapes) {
          const absl::Status status =
              verify::check_profile(graph, shapes, liveness, schema.features, profile);
          return point.description.empty() ? status
                                           : with_context("with " + point.description, status);
        }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status verify_plan(const std::string& model_path, const DeviceResolvedMemSchema& schema) {
  return with_context(printable(model_path),
                      without_exceptions([&] { return verify_model(model_path, schema); }));
}

}  // namespace memplan
