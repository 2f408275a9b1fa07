#include <memplan/planner.h>

#include <algorithm>
#include <set>

#include "planner/audit/audit.h"
#include "planner/budget.h"
#include "planner/dims/dim_text.h"
#include "planner/options.h"
#include "planner/state/pairing.h"
#include "schema/arithmetic.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

// By --shape, or by a --dim that no ordinary input accounts for.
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
           (input.shape && std::ranges::any_of(*input.shape, is_own));
  });
}

absl::StatusOr<PlanResult> plan(const ModelSource& source, const PlanOptions& options) {
  MEMPLAN_RETURN_IF_ERROR(check_alignment(options.alignment));
  if (!options.maximize.empty() && !options.budget) return invalid("--maximize needs a --budget");
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(options));
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model(source));
  override_what_is_bound(model, profiles, options);
  MEMPLAN_ASSIGN_OR_RETURN(model.graph.states, pair_states(model.graph, options.state));
  MEMPLAN_ASSIGN_OR_RETURN(const auto subject, Subject::open(std::move(model), options.engine_json,
                                                             options.bound_dynamic));
  if (options.budget) return plan_within_budget(*subject, profiles, options);
  return run_stages(*subject, profiles, options, Purpose::kFinal);
}

absl::Status verify_against(const ModelSource& source, const DeviceResolvedMemSchema& schema) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto subject, open_subject_of(schema, source));
  return audit(*subject, schema, nullptr).status();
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
