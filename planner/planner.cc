#include <memplan/planner.h>

#include "planner/assign/weight_schedule.h"
#include "planner/budget.h"
#include "planner/options.h"
#include "planner/verify/verify_plan.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"
#include "schema/plan/choose_profile.h"
#include "schema/plan/streaming.h"

namespace memplan {
namespace {

absl::StatusOr<PlanResult> plan(const ModelSource& source, const PlanOptions& options) {
  if (!options.maximize.empty() && !options.budget) return invalid("--maximize needs a --budget");
  if (options.budget && options.memory)
    return invalid("--budget is for the arena alone, so it cannot be given with --memory");
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(options));
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model(source));
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference,
                           prepare_inference(std::move(model), profiles, options));
  MEMPLAN_ASSIGN_OR_RETURN(PlanResult result,
                           options.budget
                               ? plan_within_budget(inference, profiles, options)
                               : run_pipeline(inference, profiles, options, Purpose::kFinal));
  if (!options.memory) return result;
  MEMPLAN_ASSIGN_OR_RETURN(const DeviceResolvedMemSchema lowest, stream_weights(result.schema, 0));
  result.lowest_memory = std::min(arena_and_weights(lowest), arena_and_weights(result.schema));
  const Bytes room = *options.memory - largest_profile(result.schema).arena_bytes;
  MEMPLAN_ASSIGN_OR_RETURN(result.schema, stream_weights(std::move(result.schema), room));
  MEMPLAN_RETURN_IF_ERROR(validate_schema(result.schema));
  MEMPLAN_RETURN_IF_ERROR(verify_profiles(inference, result.schema, options.on_progress).status());
  return result;
}

absl::Status verify_against(const ModelSource& source, const DeviceResolvedMemSchema& schema) {
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference, inference_for_plan(schema, source));
  return verify_profiles(inference, schema, nullptr).status();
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
