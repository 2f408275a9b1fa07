#include <memplan/planner.h>

#include "planner/budget.h"
#include "planner/options.h"
#include "planner/verify/verify_plan.h"
#include "schema/base/errors.h"
#include "schema/base/text.h"

namespace memplan {
namespace {

absl::StatusOr<PlanResult> plan(const ModelSource& source, const PlanOptions& options) {
  if (!options.maximize.empty() && !options.budget) return invalid("--maximize needs a --budget");
  MEMPLAN_ASSIGN_OR_RETURN(const ProfileDims profiles, profiles_of(options));
  MEMPLAN_ASSIGN_OR_RETURN(Model model, read_model(source));
  MEMPLAN_ASSIGN_OR_RETURN(const auto inference,
                           prepare_inference(std::move(model), profiles, options));
  if (options.budget) return plan_within_budget(inference, profiles, options);
  return run_pipeline(inference, profiles, options, Purpose::kFinal);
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
